import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.procgen import GAMES, SWITCHES
from jaxrl_apdac.families.ppo.settings import PROCGEN, LevelConfig


def resolve(**settings):
    return PROCGEN.resolve(**{"env": "bigfish"} | settings)


def levels_of(settings):
    return settings.section(LevelConfig).levels(settings.env)


@pytest.mark.parametrize("algo", ["apdac", "pdac", "ppo", "daac", "idaac"])
@pytest.mark.parametrize("game", ["bigfish", "maze"])
def test_defaults_are_the_papers(algo, game):
    settings = resolve(algo=algo, env=game)
    assert settings.departures == {}
    assert resolve(**settings.recorded).values == settings.values
    assert (
        settings.values["num_envs"],
        settings.values["rollout_steps"],
        settings.values["minibatches"],
    ) == (64, 256, 16)
    assert settings.values["epochs"] == (3 if algo == "ppo" else 1)
    assert levels_of(settings)["train"].numbers == range(200)
    assert levels_of(settings)["test"].numbers == range(200, 2**31 - 1)


@pytest.mark.parametrize(
    ("game", "published"),
    [
        ("bigfish", (9, 32, 0.05, 0.01, 4)),
        ("miner", (9, 32, 0.25, 0.1, 64)),
        ("plunder", (1, 8, 0.3, 0.1, 0)),
        ("coinrun", (9, 1, 0.25, 0.001, 0)),
    ],
)
def test_daac_and_idaac_default_to_each_games_published_settings(game, published):
    names = ("value_epochs", "value_every", "advantage_coef", "order_coef", "classifier_hidden")
    idaac, daac = (resolve(env=game, algo=algo).recorded for algo in ("idaac", "daac"))
    assert tuple(idaac[name] for name in names) == published
    assert tuple(daac.get(name) for name in names) == (*published[:3], None, None)


def test_a_flag_beats_the_preset_and_both_count_as_departures():
    assert resolve(preset="strong", width=3).departures == {
        "width": {"value": 3, "paper": 1},
        "pooling": {"value": "average", "paper": "flatten"},
    }


@given(st.sampled_from(GAMES), st.integers(1, 3), st.sampled_from(["", "-", "_"]), st.booleans())
def test_names_ignore_case_dashes_and_underscores(game, cut, mark, upper):
    typed = game[:cut].title() + mark + game[cut:]
    assert (
        resolve(env=typed.upper() if upper else typed, algo="AP-DAC").values
        == resolve(env=game).values
    )


def test_a_switch_is_recorded_and_named_only_when_it_is_changed():
    assert not resolve().recorded.keys() & SWITCHES
    bare = resolve(use_backgrounds=False, restrict_themes=True, difficulty="hard")
    changed = {"use_backgrounds": False, "restrict_themes": True}
    assert bare.recorded == resolve(difficulty="hard").recorded | changed
    assert bare.default_name == "apdac-hard-no-backgrounds-one-theme"
    assert [levels.switches for levels in levels_of(bare).values()] == [changed] * 2
    assert resolve(**bare.recorded).values == bare.values


def test_exploration_trains_and_tests_on_its_one_level():
    settings = resolve(env="maze", difficulty="Exploration")
    assert [list(levels.numbers) for levels in levels_of(settings).values()] == [[158988835]] * 2
    assert (settings.values["start_level"], settings.values["num_levels"]) == (158988835, 1)
    assert resolve(**settings.recorded).values == settings.values
    with pytest.raises(InputError, match="leave out --start-level and --num-levels"):
        resolve(env="maze", difficulty="exploration", num_levels=500)
    with pytest.raises(InputError, match="bigfish has no exploration mode"):
        resolve(difficulty="exploration")


@pytest.mark.parametrize("algo", ["apdac", "pdac", "ppo", "daac", "idaac"])
def test_fast_is_one_setting_for_all_games_with_one_pass(algo):
    first, *others = (resolve(env=game, algo=algo, preset="fast").recorded for game in GAMES)
    assert all(other | {"env": GAMES[0]} == first for other in others)
    assert (first["epochs"], first.get("value_epochs", 1), first["optimizer"]) == (1, 1, "soap")


@pytest.mark.parametrize(
    ("flags", "difference", "weight"),
    [
        ({}, True, 0.2),
        ({"frame_stack": 1}, False, None),
        ({"frame_stack": 4, "difficulty": "hard"}, False, 0.2),
        ({"pooling": "average"}, True, None),
        ({"frame_stack": 1, "inverse_coef": 0.5}, False, 0.5),
    ],
)
def test_fast_gives_up_what_a_flag_leaves_no_use_for(flags, difference, weight):
    recorded = resolve(preset="fast", **flags).recorded
    assert (recorded["frame_difference"], recorded.get("inverse_coef")) == (difference, weight)


def test_a_users_defaults_replace_those_of_fast_even_where_they_repeat_the_papers():
    mine = PROCGEN.methods["ppo"].derive("mine", defaults={"epochs": 3})
    assert resolve(algo=mine, preset="fast").values["epochs"] == 3


@pytest.mark.parametrize(("steps", "end"), [(None, 2e6), ("100k", 1e5), ("9M", 9e6), (1, 2048)])
def test_fast_anneals_over_the_runs_own_budget(steps, end):
    assert resolve(preset="fast", steps=steps).values["anneal_steps"] == end
