import pytest

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.families.registry import build_experiment, resolve
from jaxrl_apdac.ops.trees import bytes_of
from jaxrl_apdac.training.execution import Execution
from tests.clips import write_clips


def settings(env="pong", algo=None, **flags):
    return resolve("april", env, algo, {"preset": "full"} | flags)


@pytest.mark.parametrize(
    "name",
    ["SpaceInvaders", "space_invaders", "ALE/SpaceInvaders-v5", "SpaceInvadersNoFrameskip-v4"],
)
def test_a_game_goes_by_all_its_usual_names(name):
    assert settings(env=name).env == "space_invaders"


def test_the_default_is_what_has_learned_pong_and_runs_keep_their_released_names(tmp_path):
    write_clips(tmp_path)
    assert resolve("april", "pong", None, {}).default_name == "april-lean-added-noise"
    assert settings(background="noise").default_name == "april"
    assert settings(videos=tmp_path).default_name == "april-natural"
    assert settings(background="None", preset="fast").default_name == "april-fast-none"


def test_full_is_the_paper_and_fast_shrinks_only_the_attention():
    full = settings().recorded
    assert settings().departures == {}
    assert (full["num_envs"], full["batch_size"], full["updates"]) == (
        64,
        512,
        full["rollout_steps"],
    )
    assert list(settings(preset="fast").departures) == ["attention_layers"]
    assert {"replay_size", "warmup_steps"} < settings(preset="small").departures.keys()


def test_the_baseline_of_lean_has_aprils_budget_and_q_network():
    april, baseline = (settings(algo=algo, preset="lean") for algo in ("april", "baseline"))
    assert april.budget == baseline.budget == 400_000
    assert baseline.recorded.items() - april.recorded.items() == {("algo", "baseline")}


def test_fine_tuning_plays_its_policy_from_the_start_and_takes_small_steps():
    values = settings(preset="lean", init_from="pretrained:navworld").values
    assert (values["warmup_steps"], values["epsilon_steps"]) == (5 * 64, 0)
    assert (values["learning_rate"], values["attention_learning_rate"]) == (4e-5, 4e-4)
    assert values["soap_rate"] == 2e-4


def test_a_lost_life_can_end_an_episode_in_a_game_that_has_lives():
    assert settings(env="breakout", episodic_life=True).values["episodic_life"]


@pytest.mark.parametrize(
    ("given", "kinds"), [({}, 2), ({"background": "none"}, 1), ({"algo": "baseline"}, 1)]
)
def test_replay_stores_each_frame_once(given, kinds):
    experiment = build_experiment(settings(**given), Execution.choose())
    assert bytes_of(experiment.trainer.template[1]) == pytest.approx(
        kinds * 250e3 * 84**2, rel=0.01
    )
    assert experiment.disk > 3 * kinds * 250e3 * 84**2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"env": "pongg"}, "Did you mean 'pong'"),
        ({"env": "navwrld"}, "Did you mean 'navworld'"),
        ({"algo": "state"}, "unknown Atari algorithm 'state'"),
        ({"preset": "as-written"}, "unknown Atari preset"),
        ({"background": "natural"}, "--background natural needs --videos"),
        ({"background": "noise", "videos": "."}, "--videos does not apply to --background noise"),
        ({"algo": "baseline", "local_norm": True}, "--local-norm does not apply to --algo base"),
        ({"noise_start": 0.1}, "--noise-start does not apply to --env pong"),
        ({"env": "jaco", "background": "none"}, "--background does not apply to --env jaco"),
        ({"episodic_life": True}, "--episodic-life has no effect on pong"),
        ({"epsilon": 1, "epsilon_steps": 9}, "--epsilon-steps has no effect with --epsilon 1"),
        ({"soap_rate": 0.01}, "--soap-rate has no effect with --optimizer adam"),
        ({"algo": "baseline", "sprite_coef": 1.0}, "--sprite-coef does not apply to --algo base"),
        ({"clutter": 0.5}, "--clutter does not apply to --background added-noise"),
        ({"algo": "baseline", "mask_channel": True}, "--mask-channel does not apply to --algo"),
        ({"noop_max": 0}, "noop_max must be at least 1"),
        ({"epsilon": 2}, "epsilon must be at least 0 and at most 1"),
        ({"num_envs": 3}, "num_envs must be even"),
        ({"replay_size": 1000}, "--replay-size must be at least 1,920"),
        ({"q_layers": "8x90"}, "q_layers .* too large for an image of 84"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_its_name(given, message):
    with pytest.raises(InputError, match=message):
        settings(**given)
