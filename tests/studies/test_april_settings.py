from dataclasses import fields

import pytest

from jaxrl_apdac.interface import InputError
from jaxrl_apdac.studies.april_presets import ALGORITHMS, PRESETS, defaults
from jaxrl_apdac.studies.april_settings import AprilSettings


def resolved(**given):
    return AprilSettings(**{"env": "navworld"} | given).resolve()


@pytest.mark.parametrize("env", ["navworld", "jaco", "walker"])
@pytest.mark.parametrize("preset", PRESETS)
def test_variants_share_every_value_that_applies_to_them(env, preset):
    april = resolved(env=env, preset=preset).record()
    assert PRESETS[preset][env].keys() <= april.keys()  # so no preset misspells a setting
    for algo in ALGORITHMS:
        own = resolved(env=env, preset=preset, algo=algo)
        assert own.record().items() - april.items() <= {("algo", algo)}
        assert own.resolve() == own


def test_every_flag_has_a_value_in_april():
    assert resolved().record().keys() == {field.name for field in fields(AprilSettings)}


def test_as_written_departs_from_nothing_and_full_keeps_the_papers_sizes():
    assert resolved(preset="as-written").departures() == {}
    departures = resolved().departures()
    assert departures["clip_values"] == {"value": True, "paper": False}
    sizes = {name for name in defaults("navworld", "april", "full") if "layers" in name}
    assert not departures.keys() & {*sizes, "image_size", "batch_size", "actor_hidden"}


def test_a_flag_overrides_its_preset_even_with_zero_or_false():
    own = resolved(preset="small", entropy_delay=0, clip_values=False)
    assert (own.entropy_delay, own.clip_values) == (0, False)


def test_names_ignore_case_dashes_and_underscores():
    own = resolved(env="Nav_World", algo="NoSup", preset="As_Written")
    assert (own.env, own.algo, own.preset) == ("navworld", "no-sup", "as-written")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"env": "jacko"}, "Did you mean 'jaco'"),
        ({"algo": "baseline", "entropy_coef": 0.1}, "--entropy-coef does not apply to --algo base"),
        ({"algo": "state", "random_shift": 4}, "--random-shift does not apply to --algo state"),
        ({"env": "jaco", "object_radius": 0.2}, "--object-radius does not apply to --env jaco"),
        ({"num_envs": 5}, "--num-envs must be even"),
        ({"replay_size": 100}, "--replay-size must be at least 1,152"),
        ({"image_size": 12}, "--image-size 12 is too small for --actor-layers"),
        ({"random_shift": 60}, "--random-shift must be below --image-size 60"),
        ({"actor_layers": "16x0"}, "--actor-layers must list"),
        ({"attention_layers": "16"}, "--attention-layers must list"),
        ({"critic_hidden": "64,"}, "--critic-hidden must be widths"),
        ({"gamma": 1.5}, "--gamma must be at least 0 and at most 1"),
        ({"actor_learning_rate": float("nan")}, "--actor-learning-rate must be at least 0"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_its_flag(given, message):
    with pytest.raises(InputError, match=message):
        resolved(**given)
