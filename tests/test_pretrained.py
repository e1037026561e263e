"""The policies that come with the package."""

import json
from pathlib import Path

import numpy as np
import pytest

from jaxrl_apdac import InputError, evaluate, load_policy, train
from jaxrl_apdac.envs.procgen import GAMES
from jaxrl_apdac.families.registry import resolve
from jaxrl_apdac.policies import pretrained
from jaxrl_apdac.runs.policy_file import read_header, read_policy, write_policy
from jaxrl_apdac.runs.records import read_run

FOLDER = Path(pretrained.__file__).parent


def card_of(name):
    return json.loads((FOLDER / f"{name}.json").read_bytes())


def test_the_policies_are_there_and_take_under_17_megabytes():
    """That keeps the wheel under 20 MB."""
    assert set(pretrained.names()) == {*GAMES, "jaco", "navworld", "walker"}
    assert sum(file.stat().st_size for file in FOLDER.glob("*.safetensors")) < 17e6


@pytest.mark.parametrize("name", pretrained.names())
def test_the_stated_command_has_the_settings_that_trained_the_policy(name):
    command, *given = card_of(name)["command"].removeprefix("python -m experiments.").split(" --")
    flags = {
        flag.replace("-", "_"): float(value) if value[:1].isdigit() else value or True
        for flag, _, value in (words.partition(" ") for words in given)
    }
    now = resolve(command, env := flags.pop("env"), None, flags)
    preset = {"preset": flags["preset"]} if "preset" in flags else {}
    assert now.recorded == resolve(command, env, None, preset).recorded  # flags only repeat it
    header = read_header(FOLDER / f"{name}.safetensors")
    assert header["settings"].items() <= now.recorded.items()
    assert (header["seed"], header["step"]) == (now.options.first_seed, now.budget)


def test_a_policy_loads_by_its_name_in_any_letter_case():
    policy = load_policy("Pretrained:NavWorld")
    assert policy(np.zeros((3, 40, 40, 3), np.uint8)).shape == (3, 2)


def test_an_unknown_name_is_refused_with_the_known_ones(command):
    outcome = command("evaluate", "pretrained:navwrld")
    assert outcome.status == 2
    assert "unknown pretrained policy 'navwrld'. Did you mean 'navworld'?" in outcome.err


def test_a_users_file_of_the_same_name_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights, header = read_policy(FOLDER / "navworld.safetensors")
    zeros = {name: np.zeros_like(array) for name, array in weights.items()}
    write_policy(tmp_path / "pretrained:navworld", zeros, header)
    assert not load_policy("pretrained:navworld").weights["pixel"]["actor"]["out"]["kernel"].any()


def test_evaluating_states_the_origin_and_writes_outside_the_package(
    command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    flags = ("--sets", "inter", "--episodes", "2", "--video", "--videos", "1")
    outcome, card = command("evaluate", "pretrained:navworld", *flags), card_of("navworld")
    assert card["command"] in outcome.out
    assert card["commit"] in outcome.out
    written = {file.name for file in Path("runs/pretrained/navworld/evaluation").iterdir()}
    assert written == {"inter.csv", "inter-0.gif"}


def test_every_film_is_ready_before_the_scoring_begins(command, tmp_path):
    flags = ("--sets", "inter", "ext-4", "--episodes", "2", "--video", "--videos", "1")
    out = command("evaluate", "pretrained:navworld", *flags, "--out", tmp_path).out
    assert out.index("inter-0.gif") < out.index("ext-4-0.gif") < out.index("on inter:")


def test_fine_tuning_names_the_settings_in_which_a_policys_network_differs(tmp_path):
    with pytest.raises(InputError, match="with pooling=attention, frame_difference=True, frame_st"):
        train(
            "climber",
            preset="fast",
            pooling="average",
            frame_stack=1,
            init_from="pretrained:climber",
            out=tmp_path,
        )


def test_a_policy_of_stacked_frames_says_so_when_it_is_given_single_ones():
    with pytest.raises(InputError, match=r"the latest 2, with the newest last.*64, 64, 6"):
        load_policy("pretrained:climber")(np.zeros((3, 64, 64, 3), np.uint8), greedy=True)


def test_fine_tuning_starts_from_a_pretrained_policy_and_records_its_name(tmp_path):
    brief = {"steps": 12, "num_envs": 2, "replay_size": 40, "eval_episodes": 2, "curve_episodes": 2}
    brief |= {"init_from": "pretrained:navworld", "out": tmp_path, "quiet": True}
    with pytest.raises(InputError, match="It was trained with --preset strong"):
        train("navworld", preset="lean", **brief)
    with pytest.warns(UserWarning, match="end within the warm-up"):
        seed = train("navworld", preset="strong", **brief) / "seed-000"
    assert read_run(seed)["init_from"]["path"] == "pretrained:navworld"
    start, end = load_policy("pretrained:navworld").weights, load_policy(seed).weights
    np.testing.assert_equal(
        *(np.asarray(x["pixel"]["actor"]["out"]["kernel"]) for x in (start, end))
    )


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("name", pretrained.names())
def test_a_policy_still_earns_its_stated_score(name, tmp_path):
    """The scenes are those of the stated score, so only rounding may move it."""
    if name in ("jaco", "walker"):
        pytest.importorskip("dm_control")
    card = card_of(name)
    [held_out] = card["mean_returns"].keys() & {"ext-4", "test"}
    played = evaluate(f"pretrained:{name}", sets=held_out, out=tmp_path, quiet=True)
    [returns] = played.returns[held_out].values()
    assert len(returns) == card["episodes"]
    error = np.std(returns) / np.sqrt(len(returns))
    # Walking is chaotic, so on another kind of CPU both means are of independent episodes.
    margin = 0.01 + error * (3 * np.sqrt(2) if name == "walker" else 2)
    assert np.mean(returns) == pytest.approx(card["mean_returns"][held_out], abs=margin)
