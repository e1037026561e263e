"""What commands do with a seed that already holds something."""

import json
import math
import shutil

import pytest

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.launch.training import train_as_command, train_in_program
from jaxrl_apdac.runs.policy_file import read_header
from jaxrl_apdac.runs.records import read_metrics, read_run, read_scores
from tests.counting import (
    SETTINGS,
    Counting,
    assert_complete,
    counting_run,
    run_silently,
)
from tests.runs.histories import contents, folder, returns, train

pytestmark = pytest.mark.usefixtures("quick_saves")
POLICY = "policy.safetensors"


@pytest.fixture
def seed(tmp_path, quick_saves):
    """Finished at step 40, with two episodes."""
    train(tmp_path, 40)
    return folder(tmp_path)


def assert_refused(out, message, *arguments, **options):
    before = contents(out)
    with pytest.raises(InputError, match=message):
        train(out, *arguments, **options)
    assert contents(out) == before


def assert_nothing_happens(out, *arguments, **options):
    before = contents(out)
    assert train(out, *arguments, **options) == []
    assert contents(out) == before


def test_a_seed_without_checkpoints_is_finished_and_can_be_scored_but_not_extended(tmp_path, seed):
    shutil.rmtree(seed / "checkpoints")
    for steps in (20, 40):
        assert_nothing_happens(tmp_path, steps)
    assert_refused(tmp_path, "checkpoints are gone.*lower --steps to 40", 50, seeds=2)
    train(tmp_path, 40, episodes=3)
    assert read_scores(seed)["returns"]["test"] == returns(0, 40, 3)


def test_an_unfinished_seeds_policy_is_not_trained_over(tmp_path):
    train(tmp_path, 90, stop_at=50)
    shutil.rmtree(folder(tmp_path) / "checkpoints")
    assert_refused(tmp_path, "lower --steps to 50", 90)
    train(tmp_path, 50)
    assert read_scores(folder(tmp_path))["returns"]["test"] == returns(0, 50, 2)


def test_a_result_outlives_an_extension_whether_that_is_stopped_or_finished(tmp_path, seed):
    result = {path.name: path.read_bytes() for path in seed.glob("[!.]*.*")}
    train(tmp_path, 900, stop_at=70)
    assert_nothing_happens(tmp_path, 40)
    assert_refused(tmp_path, "Lower --eval-episodes to 2", 40, episodes=3)
    assert (seed / "scores.json").read_bytes() == result["scores.json"]
    train(tmp_path, 80, episodes=1)
    assert read_scores(seed) == {"step": 80, "returns": {"test": returns(0, 80, 1)}}
    assert {path.name: path.read_bytes() for path in (seed / "earlier/40").iterdir()} == result


def test_only_more_episodes_replace_a_score_and_nothing_else_is_relabelled(tmp_path, seed):
    assert_nothing_happens(tmp_path, 40, episodes=1, precision="bfloat16", curve_episodes=50)
    run = read_run(seed)
    train(tmp_path, 20, episodes=3, precision="bfloat16")
    assert read_scores(seed) == {"step": 40, "returns": {"test": returns(0, 40, 3)}}
    assert read_run(seed) == run | {"evaluation": run["evaluation"] | {"episodes": 3}}


def test_the_record_lists_the_starts_that_trained_and_no_others(tmp_path, seed):
    before = contents(tmp_path)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, 70, crash_at=50)
    assert contents(tmp_path) == before
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, 80, crash_at=60, fresh_games=True)  # its row is taken back
    train(tmp_path, 90, precision="bfloat16")
    run = read_run(seed)
    starts = [*run["earlier_starts"], run]
    assert [(s["start_step"], s["command"][-1]) for s in starts] == [(0, "40"), (40, "90")]
    assert (run["precision"], run["fresh_games"]) == ("bfloat16", [])


@pytest.mark.parametrize("how", ["copied", "linked", "renumbered", "unrecorded"])
def test_a_copy_is_no_new_seed(tmp_path, seed, how):
    copy = folder(tmp_path, 1)
    copy.symlink_to(seed) if how == "linked" else shutil.copytree(seed, copy)
    if how == "renumbered":
        (copy / "run.json").write_text(json.dumps(read_run(seed) | {"seed": 1}))
    if how == "unrecorded":
        (copy / "run.json").unlink()
    assert_refused(tmp_path, "seed-001 holds seed 0", 50, seeds=2)


def test_without_its_record_a_seed_is_known_by_its_policy_or_not_at_all(tmp_path, seed):
    (seed / "run.json").unlink()
    other = SETTINGS | {"gamma": 0.5}
    assert_refused(tmp_path, "--gamma was None, now 0.5", 50, settings=other)
    train(tmp_path, 20, episodes=1, said=(said := []))
    run = read_run(seed)
    assert "run.json was missing" in said[0]
    assert (run["steps"], run["evaluation"], "precision" in run) == (40, {"episodes": 2}, False)
    for name in ("run.json", POLICY):
        (seed / name).unlink()
    assert_refused(tmp_path, "nothing tells how it was trained", 50)


def test_a_cut_policy_is_mended_and_missing_rows_are_named(tmp_path, seed):
    whole, lines = (seed / POLICY).read_bytes(), (seed / "metrics.jsonl").read_text().splitlines()
    (seed / POLICY).write_bytes(whole[:-1])
    (seed / "metrics.jsonl").write_text(f"{lines[0]}\n{lines[2]}\n")
    train(tmp_path, 40, said=(said := []))
    assert (seed / POLICY).read_bytes() == whole
    assert "it is written again" in said[0]
    assert "lacks 2 of 4 rows, first that of step 20" in said[1]
    shutil.rmtree(seed / "checkpoints")
    (seed / POLICY).write_bytes(whole[:-1])
    assert_nothing_happens(tmp_path, 40, said=(said := []))
    assert "no checkpoint can restore it" in said[0]


def test_an_older_checkpoint_never_stands_in_for_a_finished_seed(tmp_path, seed):
    shutil.rmtree(seed / "checkpoints/40")
    assert_nothing_happens(tmp_path, 40)
    train(tmp_path, 40, episodes=3)
    assert read_scores(seed)["returns"]["test"] == returns(0, 40, 3)
    assert read_header(seed / POLICY)["step"] == 40


@pytest.mark.parametrize("steps", [[40], [30, 40]])
def test_a_finished_seeds_damaged_checkpoints_are_named_and_cost_no_result(tmp_path, seed, steps):
    for step in steps:
        (seed / f"checkpoints/{step}/contents").write_bytes(b"")
    result = {path: path.read_bytes() for path in seed.glob("*.*")}
    assert train(tmp_path, 40, said=(said := [])) == []
    assert "damaged" in said[0]
    assert {path: path.read_bytes() for path in seed.glob("*.*")} == result


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("scores.json", "{}", "its step must be a whole number"),
        ("scores.json", "[]", "it must be an object"),
        ("scores.json", '{"step": 40, "returns": {"test": 3}}', "returns.test must be a list"),
        ("scores.json", '{"step": 40, "returns": {"test": ["3"]}}', "must be a number"),
        ("scores.json", '{"step": 40, "returns": {"test": []}}', "a set has no returns"),
        ("scores.json", "[" * 100_000, "scores.json is damaged"),
        ("run.json", '{"format_version": 1}', "its study must be text"),
        ("run.json", "null", "was not written by jaxrl_apdac"),
        ("metrics.jsonl", '{"step": "10"}\n', "line 1 of .* its step must be"),
        ("metrics.jsonl", "7\n", "line 1 of .* must be an object"),
    ],
    ids=lambda value: value[:20],
)
def test_a_record_of_the_wrong_shape_is_named_before_any_seed_trains(
    tmp_path, seed, name, text, message
):
    (seed / name).write_text(text)
    assert_refused(tmp_path, message, 50, seeds=2)


def test_a_users_own_fields_in_the_metrics_are_kept(tmp_path, seed):
    path = seed / "metrics.jsonl"
    path.write_text(path.read_text().replace("{", '{"note": "node 3", "x": [NaN], ', 1))
    train(tmp_path, 50)
    assert read_metrics(seed)[0][0]["note"] == "node 3"


@pytest.mark.parametrize("restarts", [True, False], ids=["cannot be saved", "--fresh-games"])
def test_no_seed_loses_its_games_to_one_that_diverges_or_is_ahead(tmp_path, monkeypatch, restarts):
    monkeypatch.setattr("jaxrl_apdac.training.execution.cores", lambda: 1)
    monkeypatch.setattr("jax.local_device_count", lambda: 1)
    run_silently(counting_run(tmp_path, first_seed=2))
    trainer = Counting(lambda seed, step: math.nan if seed == 1 and step >= 30 else 0.0)
    run = counting_run(
        tmp_path, trainer, {"restarts_games": restarts}, seeds=3, steps=50, fresh_games=not restarts
    )
    assert list(run_silently(run).failures) == [1]
    assert ([0], 30) not in trainer.starts or not restarts
    assert [read_run(folder(tmp_path, s))["fresh_games"] for s in range(3)] == [[], [], [20]]
    assert read_metrics(folder(tmp_path, 1))[0][-1]["step"] == 20
    for number in (0, 2):
        assert_complete(folder(tmp_path, number), 50)


def test_scores_from_within_the_warm_up_are_called_untrained(tmp_path, capsys):
    warm_up = {"learns_from": 30}
    with pytest.warns(UserWarning, match="nothing is learned in 20 steps"):
        train_in_program(*counting_run(tmp_path, experiment=warm_up), quiet=True)
    assert read_scores(folder(tmp_path))["untrained"]
    assert train_as_command(*counting_run(tmp_path, experiment=warm_up), ["count"]) == 0
    assert "began with. Raise --steps to 30" in capsys.readouterr().out
    for steps in (30, 20):
        assert (
            train_as_command(*counting_run(tmp_path, experiment=warm_up, steps=steps), ["count"])
            == 0
        )
        assert "untrained" not in capsys.readouterr().out
    assert_complete(folder(tmp_path), 30)
