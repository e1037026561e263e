"""A run is what its record says, and its score is its agent's."""

import json
import shlex
import shutil
from functools import partial
from pathlib import Path

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct

import jaxrl_apdac
from jaxrl_apdac import ActorCritic, InputError, evaluate, load_policy, losses, ppo
from jaxrl_apdac.base.limits import LARGEST
from jaxrl_apdac.families.ppo.settings import PROCGEN, LevelConfig, first_test_level
from jaxrl_apdac.families.registry import FAMILIES, resolve
from jaxrl_apdac.policies import pretrained
from jaxrl_apdac.runs.policy_file import read_policy, write_policy
from jaxrl_apdac.runs.records import read_run, read_scores
from tests import own_envs, tiny
from tests.my_methods import Small, dial, small, small_method

SHORT = {"steps": 16, "eval_episodes": 4, "curve_episodes": 1, "quiet": True}


def train(out, algo=small, env=dial, **flags):
    return jaxrl_apdac.train(env, algo, **SHORT | {"out": out} | flags) / "seed-000"


def with_loss(extra=0.0, **metrics):
    def loss(config, prediction, batch):
        total, terms = losses.ppo_loss(config, prediction, batch)
        return total + extra * prediction.value.mean(), terms | metrics

    return small_method(agent=partial(ppo, loss=loss))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    train(out, with_loss())
    return out


@pytest.fixture
def out(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "runs")


def shorter_dial():
    return gymnasium.wrappers.TimeLimit(own_envs.Dial(), 3)


@pytest.mark.parametrize("first_seed", [0, 1])
@pytest.mark.parametrize(
    ("part", "code"), [("method", [with_loss(1.0)]), ("environment", [with_loss(), shorter_dial])]
)
def test_changed_code_neither_resumes_nor_adds_seeds(out, part, code, first_seed):
    before = tiny.contents(out)
    with pytest.raises(InputError, match=f"code of your {part} has changed.*--same-code"):
        train(out, *code, first_seed=first_seed)
    assert tiny.contents(out) == before


def test_a_change_that_is_declared_harmless_once_stays_accepted_and_pooled(out):
    first = read_run(train(out, with_loss(1e-30), same_code=True))
    added = read_run(train(out, with_loss(1e-30), first_seed=1).with_name("seed-001"))
    assert added["code"] == first["code"]
    train(out, with_loss())
    with pytest.raises(InputError, match="has changed"):
        train(out, with_loss(2.0))


def test_a_run_keeps_its_defaults_and_budget_when_ours_change(out, monkeypatch, capsys):
    seed = out / "Dial/small/seed-000"
    run = read_run(seed)
    (seed / "run.json").write_text(json.dumps(run | {"chosen": ["num_envs"]}))
    monkeypatch.setitem(FAMILIES["gymnasium"].presets, "paper", {"clip": 0.3, "steps": 64})
    train(out, with_loss(), steps=None, quiet=False)
    assert "clip=0.2 (a new run: 0.3), steps=16 (a new run: 64)" in capsys.readouterr().out
    assert read_run(train(out, with_loss(), steps=24))["settings"] == run["settings"]
    with pytest.raises(InputError, match=r"--clip was 0\.2, now 0\.3"):
        train(out, with_loss(), clip=0.3)


def test_a_run_from_before_a_setting_existed_shows_the_value_that_it_keeps(
    out, monkeypatch, capsys
):
    seed = out / "Dial/small/seed-000"
    run = read_run(seed)
    del run["settings"]["optimizer"]
    (seed / "run.json").write_text(json.dumps(run))
    monkeypatch.setitem(FAMILIES["gymnasium"].presets, "paper", {"optimizer": "soap"})
    train(out, with_loss(), quiet=False)
    assert "optimizer=adam (a new run: soap)" in capsys.readouterr().out


def test_a_flag_or_a_methods_default_is_never_taken_over_from_the_run(tmp_path):
    train(tmp_path, clip=0.1)
    with pytest.raises(InputError, match=r"--clip was 0\.1, now 0\.2"):
        train(tmp_path)
    longer = small_method(defaults={"rollout_steps": 8, "minibatches": 1})
    with pytest.raises(InputError, match="--rollout-steps was 4, now 8"):
        train(tmp_path, longer, clip=0.1)


@pytest.mark.parametrize(
    ("agent", "flag"),
    [
        (partial(ppo, optimizer=optax.sgd(0.1)), "learning_rate"),
        (partial(ppo, optimizer=optax.sgd(0.1)), "adam_b2"),
        (partial(ppo, loss=lambda config, out, batch: (out.value.mean(), {})), "entropy_coef"),
        (ppo, "noise_coef"),
        (ppo, "muon_rate"),
    ],
)
def test_a_flag_without_effect_is_refused(tmp_path, agent, flag):
    with pytest.raises(InputError, match=f"{flag} has no effect"):
        train(tmp_path, small_method(agent=agent), **{flag: 0.5})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["step", "train/return", "test/return", "weight_norm", "learning_rate", "grad_norm/all"]
)
def test_a_metric_cannot_take_the_name_of_one_of_ours(tmp_path, name):
    with pytest.raises(InputError, match=f"already logs '{name}'"):
        train(tmp_path, with_loss(**{name: 777.0}))


def test_a_logged_nan_is_left_out_but_a_nan_in_the_loss_stops_the_seed(tmp_path):
    rows = tiny.rows(train(tmp_path, with_loss(empty=np.nan, full=2.0)))
    assert [(row["full"], "empty" in row) for row in rows] == [(2, False)] * 2
    with pytest.raises(FloatingPointError):
        train(tmp_path, with_loss(np.nan), name="diverged")


class Counting(struct.PyTreeNode):
    inner: object
    updates: jax.Array

    @property
    def params(self):
        return self.inner.params


def by_the_count(*arguments):
    """Its action is the number of updates so far, which no network's weights hold."""
    agent = ppo(*arguments)

    def act(state, obs, key, *, explore):
        action, extras = agent.act(state.inner, obs, key, explore=explore)
        return jnp.full_like(action, state.updates), extras

    def update(state, rollout, key):
        inner, metrics = agent.update(state.inner, rollout, key)
        return Counting(inner, state.updates + 1), metrics

    return agent._replace(
        init=lambda key: Counting(agent.init(key), jnp.int32(0)), act=act, update=update
    )


def test_scores_and_policies_go_through_the_methods_act_with_all_that_it_reads(tmp_path):
    method = small_method(agent=by_the_count)
    seed = train(tmp_path, method)
    # Two updates give action 2, which the dial calls 3, and pays 3 × (1 + 2 + 3 + 4 + 5).
    assert read_scores(seed)["returns"]["test"] == [45] * 4
    assert evaluate(seed, env=dial, algo=method, quiet=True).returns["test"][0] == [45] * 4
    frames = np.zeros((3, 7, 10, 1), np.uint8)
    assert load_policy(seed, method=method)(frames, jax.random.key(0)).tolist() == [2] * 3
    with pytest.raises(InputError, match="acts in its own way"):
        load_policy(seed)


def test_a_method_that_changes_only_the_loss_is_not_marked_as_acting_in_its_own_way(trained):
    assert "own_act" not in read_run(trained / "Dial/small/seed-000")["network"]


class Clock(gymnasium.Env):
    """No rewards, and each frame shows the number of steps so far."""

    observation_space, action_space = own_envs.IMAGE, gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros((7, 10), np.uint8), {}

    def step(self, action):
        self.time += 1
        return np.full((7, 10), self.time, np.uint8), 0.0, False, False, {}


class ReadsTheClock(nn.Module):
    @nn.compact
    def __call__(self, frames):
        time = frames[:, 0, :1, 0].astype(jnp.float32)
        return nn.Dense(2)(time), time


@pytest.mark.parametrize(("flags", "target"), [({}, 3.6), ({"bootstrap_time_limits": False}, 0)])
def test_the_target_at_a_time_limit_is_the_discounted_value_of_the_last_frame(
    tmp_path, flags, target
):
    def loss(config, prediction, batch):
        total, _ = losses.ppo_loss(config, prediction, batch)
        return total, {"last": batch["target"].mean(where=batch["episode_step"] == 3)}

    method = small_method(network=lambda *_: ReadsTheClock(), agent=partial(ppo, loss=loss))
    limited = lambda: gymnasium.wrappers.TimeLimit(Clock(), 4)  # noqa: E731
    seed = train(tmp_path, method, limited, gamma=0.9, **flags)
    assert [row["last"] for row in tiny.rows(seed)] == pytest.approx([target] * 2)  # 0.9 × 4


def test_an_action_that_is_ruled_out_adds_nothing_to_the_entropy_or_its_gradient():
    value, slope = jax.value_and_grad(losses.entropy)(jnp.array([0, 0, 0, -jnp.inf]))
    assert value == pytest.approx(np.log(3))
    np.testing.assert_allclose(slope, 0, atol=1e-7)


def test_float_frames_are_refused_unless_the_network_is_told_their_scale():
    network = ActorCritic(3, shared_stages=3, attention=False, width=0.25, embedding=8)
    frames = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    weights = jax.jit(network.init)(jax.random.key(0), frames)
    with pytest.raises(InputError, match=r"must be uint8.*white=1"):
        jax.eval_shape(network.apply, weights, frames / 255)
    told = jax.jit(network.clone(white=1).apply)
    np.testing.assert_allclose(told(weights, frames / 255).value, told(weights, frames).value, 1e-4)


def test_a_fine_tuned_run_resumes_after_its_source_has_changed_or_gone(out):
    source = out / "Dial/small/seed-000"
    tune = partial(train, out, with_loss(), init_from=source)
    digest = read_run(tune())["settings"]["init_from"]
    train(out, with_loss(), steps=24)
    assert read_scores(tune(steps=24))["step"] == 24
    kept = shutil.copytree(source / "earlier/16", out / "kept")
    shutil.rmtree(source)
    assert read_run(tune(steps=32))["settings"]["init_from"] == digest
    with pytest.raises(InputError, match=r"seed 1 has not begun.*as it was at step 16"):
        tune(seeds=2)
    tune(seeds=2, init_from=kept)


def test_no_level_of_any_earlier_training_is_a_test_level(tmp_path):
    weights, header = read_policy(pretrained.locate(Path("pretrained:bigfish")))
    file, firsts = tmp_path / "policy.safetensors", []
    for levels in ({"num_levels": 1000}, {"num_levels": 10}, {"start_level": 2000}, {}):
        write_policy(file, weights, header)
        settings = PROCGEN.resolve("maze", init_from=file, **levels)
        header["settings"] = settings.recorded
        sets = settings.section(LevelConfig).levels("maze", first_test_level(settings.values))
        firsts.append(sets["test"].numbers.start)
    assert firsts == [1000, 1000, 2200, 2200]


@pytest.mark.parametrize(
    ("flags", "levels", "steps"),
    [({}, 500, 200_000_000), ({"num_levels": 200, "steps": "25M"}, 200, 25_000_000)],
)
def test_hard_has_its_own_protocol(flags, levels, steps):
    settings = resolve(None, "maze", None, {"difficulty": "Hard", **flags})
    assert (settings.values["num_levels"], settings.options.steps) == (levels, steps)
    assert ("num_levels" in settings.departures) == (levels != 500)


@pytest.mark.parametrize("name", LARGEST)
def test_a_size_past_its_limit_is_refused(name):
    env, algo = ("maze", "ppg" if name.startswith("auxiliary") else "idaac")
    if name not in PROCGEN.flags():
        env, algo = "navworld", None
    with pytest.raises(InputError, match=f"{name} must be at most {LARGEST[name]:,}"):
        resolve(None, env, algo, {name: LARGEST[name] + 1})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"num_envs": "9" * 5000}, "at most 30 digits"),
        ({"num_envs": 10**5000}, "at most 30 digits"),
        ({"seeds": -(10**5000)}, "at most 30 digits"),
        ({"gamma": 10**5000}, "at most 30 digits"),
        ({"critic_hidden": "9" * 5000}, "no number above"),
        ({"critic_hidden": ",".join("8" * 101)}, "at most 100 layers"),
    ],
    ids=range(6),
)
def test_an_absurd_number_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        resolve(None, "navworld", None, flags)


def test_a_finished_annealed_run_names_flags_that_go_on_from_it(tmp_path):
    train(tmp_path, preset="fast")
    with pytest.raises(InputError, match=r"reaches zero at step 16.*add: ") as refusal:
        train(tmp_path, preset="fast", steps=32)
    _, source, _, name = shlex.split(str(refusal.value).partition("add: ")[2])
    run = jaxrl_apdac.train(
        dial,
        small,
        **SHORT | {"steps": 32},
        out=tmp_path,
        preset="fast",
        init_from=source,
        name=name,
    )
    first, *_ = tiny.rows(run / "seed-000")
    assert first["learning_rate"] == pytest.approx(1e-3 / 4 * 8 / 100_000)  # 8 steps up the ramp


def test_a_run_with_a_given_network_and_optimiser_resumes_under_any_method_and_preset(tmp_path):
    sizes = {"num_envs": 2, "rollout_steps": 4, "minibatches": 1, "preset": "fast"}
    own = partial(train, tmp_path, "ppo", network=Small(4, 3), anneal_steps=99, **sizes)
    own(optimizer=optax.sgd(0.1))
    assert read_scores(own(optimizer=optax.sgd(0.1), steps=24))["step"] == 24
    with pytest.raises(InputError, match="code of your method has changed"):
        own(optimizer=optax.sgd(0.2))


def test_a_named_run_of_an_earlier_default_preset_keeps_that_preset(tmp_path):
    seed = tmp_path / "navworld/mine/seed-000"
    seed.mkdir(parents=True)
    full = resolve(None, "navworld", None, {"preset": "full"})
    run = {"format_version": 1, "study": "april", "seed": 0, "evaluation": {}}
    run |= {"steps": full.budget, "settings": full.recorded, "command": ["--name", "mine"]}
    (seed / "run.json").write_text(json.dumps(run))
    now = resolve(None, "navworld", None, {"out": tmp_path, "name": "mine"}, resuming=True)
    assert (now.recorded, now.budget) == (full.recorded, full.budget)
