import math
from dataclasses import replace

import pytest

from jaxrl_apdac.base.config import settings_of
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.families.april.control_settings import CONTROL, PRESETS, preset_values
from jaxrl_apdac.families.registry import resolve
from jaxrl_apdac.training.settings import RunOptions
from tests.clips import write_clips


def resolved(env="navworld", algo=None, **flags):
    return resolve("april", env, algo, flags)


@pytest.mark.parametrize("env", ["navworld", "jaco", "walker"])
@pytest.mark.parametrize("preset", PRESETS)
def test_variants_share_every_value_that_applies_to_them(env, preset):
    april = resolved(env=env, preset=preset).recorded
    misspelt = preset_values(CONTROL.find(env), preset).keys() - CONTROL.flags().keys()
    assert not misspelt
    for algo in CONTROL.methods:
        settings = resolved(env=env, preset=preset, algo=algo)
        assert settings.recorded.items() - april.items() <= {("algo", algo)}
        assert preset in ("lean", "strong") or (  # they record values that are refused as flags
            resolved(**settings.recorded).values == settings.values
        )


def test_every_flag_has_a_value_in_april(tmp_path):
    assert (
        resolved(env="walker", videos=write_clips(tmp_path)).values.keys()
        == {"env", "algo", *CONTROL.flags()} - settings_of(RunOptions).keys()
    )


def test_as_written_departs_from_nothing_and_full_keeps_the_papers_sizes():
    assert resolved(preset="as-written").departures == {}
    departures = resolved(preset="full").departures
    assert departures["clip_values"] == {"value": True, "paper": False}
    sizes = {name for name in CONTROL.flags() if "layers" in name}
    assert not departures.keys() & {*sizes, "image_size", "batch_size", "actor_hidden"}


def test_lean_is_the_default_and_runs_keep_their_released_names():
    assert resolved().values["preset"] == "lean"
    names = [resolved(preset=preset).default_name for preset in ("lean", "full", "as-written")]
    assert names == ["april-lean", "april", "april-as-written"]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("algo", CONTROL.methods)
def test_fine_tuning_is_gentle_with_every_preset_and_method(algo, preset):
    fresh = resolved(algo=algo, preset=preset).values
    tuned = resolved(algo=algo, preset=preset, init_from="pretrained:navworld").values
    assert (fresh["frozen_updates"], tuned["frozen_updates"]) == (0, 1500)
    assert (fresh["trust_radius"], tuned["trust_radius"]) == (0, 0.1)
    assert (tuned["warmup_steps"], tuned["noise_start"]) == (fresh["num_envs"], 0.01)
    for name in (name for name in fresh if name.endswith("learning_rate")):
        share = 1 if name == "critic_learning_rate" else 0.1
        assert tuned[name] == pytest.approx(share * fresh[name])


def test_a_flag_overrides_what_fine_tuning_chooses():
    given = {"actor_learning_rate": 0.5, "frozen_updates": 0}
    assert given.items() <= resolved(init_from="pretrained:navworld", **given).values.items()


def test_values_are_clipped_only_on_a_task_that_has_a_range():
    unbounded = replace(CONTROL.find("navworld"), value_range=(-math.inf, math.inf))
    with pytest.raises(InputError, match="--clip-values does not apply"):
        resolved(env=unbounded, clip_values=False)


def test_a_flag_overrides_its_preset_even_with_zero_or_false():
    settings = resolved(preset="small", entropy_delay=0, clip_values=False)
    assert (settings.values["entropy_delay"], settings.values["clip_values"]) == (0, False)


def test_a_presets_annealing_stretches_to_a_longer_run_but_a_given_one_does_not():
    usual = resolved(preset="lean").recorded
    assert resolved(preset="lean", steps=10_000).recorded == usual
    assert resolved(preset="lean", steps=2_000_000).recorded["anneal_steps"] == 2_000_000
    assert "anneal_steps" not in resolved(preset="small", steps=2_000_000).recorded
    with pytest.raises(InputError, match="lowers the learning rate to zero at step 400,000"):
        resolved(preset="lean", steps=2_000_000, anneal_steps=400_000)


@pytest.mark.parametrize("env", ["navworld", "jaco", "walker"])
def test_strong_keeps_what_lean_chose_for_the_task_and_trains_longer(env):
    lean, strong = (resolved(env=env, preset=preset) for preset in ("lean", "strong"))
    changed = {name for name, value in strong.values.items() if value != lean.values[name]}
    sizes = {"attention_layers", "image_size", "updates", "clutter", "background_weight"}
    blur = {"blur"} if env == "jaco" else set()
    assert changed - sizes == {"preset", "known_objects", "entropy_coef", "anneal_steps", *blur}
    assert strong.budget > lean.budget


@pytest.mark.parametrize("env", ["walker-walk", "cartpole-balance"])
def test_strong_imitates_behind_clutter_on_the_suite_and_lean_does_neither(env):
    lean, strong = (resolved(env=env, preset=preset).values for preset in ("lean", "strong"))
    for name in ("clutter", "imitation_batch", "known_objects", "silhouettes"):
        assert strong[name] > lean[name] == 0
    assert (strong["gamma"], strong["image_size"]) == (lean["gamma"], lean["image_size"])


def test_the_noise_of_strong_on_finger_spin_falls_for_most_of_the_run():
    settings = resolved(env="finger-spin", preset="strong")
    values = settings.values
    iterations = settings.budget // (values["num_envs"] * values["rollout_steps"])
    halfway, last = (
        values["noise_start"] / values["noise_rate"] ** (iterations * x) for x in (0.5, 1)
    )
    settled = 0.025  # the noise at which a trained state agent's actions stray by --noise-target
    assert halfway > settled > last


def test_names_ignore_case_dashes_and_underscores():
    settings = resolved(env="Nav_World", algo="NoSup", preset="As_Written")
    assert (settings.env, settings.values["algo"], settings.values["preset"]) == (
        "navworld",
        "no-sup",
        "as-written",
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"env": "jacko"}, "Did you mean 'jaco'"),
        ({"algo": "baseline", "entropy_coef": 0.1}, "--entropy-coef does not apply to --algo base"),
        ({"algo": "state", "random_shift": 4}, "--random-shift does not apply to --algo state"),
        ({"env": "jaco", "object_radius": 0.2}, "--object-radius does not apply to --env jaco"),
        ({"algo": "no-sup", "background_weight": 2}, "--background-weight does not apply"),
        ({"algo": "no-back", "saturate_target": True}, "--saturate-target does not apply"),
        ({"algo": "no-sup", "known_objects": True}, "--known-objects does not apply"),
        ({"preset": "strong", "entropy_delay": 5}, "--entropy-coef 0, which --preset strong sets"),
        ({"known_objects": True, "saturate_target": True}, "no effect with --known-objects. "),
        ({"env": "jaco", "rescale_target": False}, "no effect with --saturate-target"),
        ({"noise_rate": 1, "noise_target": 0.2}, "--noise-target has no effect"),
        ({"background_weight": 0}, "background_weight must be above 0"),
        ({"num_envs": 5}, "num_envs must be even"),
        ({"replay_size": 100}, "--replay-size must be at least 1,152"),
        ({"return_steps": 21}, "return_steps must not exceed the time limit of 20"),
        ({"return_steps": 3, "warmup_steps": 383}, "warmup_steps must be at least 384"),
        ({"return_steps": 3, "replay_size": 1200}, "--replay-size must be at least 1,664"),
        ({"image_size": 12}, "actor_layers .* too large for an image of 12 pixels"),
        ({"random_shift": 40}, "random_shift must be below the image size of 40"),
        ({"actor_layers": "16x0"}, "actor_layers must list"),
        ({"attention_layers": "16"}, "attention_layers must list"),
        ({"critic_hidden": "64,"}, "critic_hidden must be widths"),
        ({"gamma": 1.5}, "gamma must be at least 0 and at most 1"),
        ({"actor_learning_rate": float("nan")}, "actor_learning_rate must be at least 0"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_its_name(given, message):
    with pytest.raises(InputError, match=message):
        resolved(**given)
