import csv
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxrl_apdac import load_policy
from jaxrl_apdac.cli.main import main
from jaxrl_apdac.runs.policy_file import read_policy, write_policy
from jaxrl_apdac.runs.records import read_scores
from tests import tiny
from tests.april_tiny import tiny_flags

STORED = Path(__file__).parents[1] / "data/format-1/bigfish/apdac/seed-000"


def table(path):
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return {name: [float(row[name]) for row in rows] for name in rows[0] if name != "set"}


def test_by_default_it_repeats_the_runs_own_scores(copy, command, monkeypatch):
    monkeypatch.chdir(copy)
    before = tiny.contents(copy)
    outcome = command("evaluate", tiny.RUN)
    assert outcome.status == 0
    for seed in (copy / tiny.RUN).iterdir():
        train, test = (table(seed / f"evaluation/{name}.csv") for name in ("train", "test"))
        assert {"train": train["return"], "test": test["return"]} == read_scores(seed)["returns"]
        assert max(train["level"]) < 200 <= min(test["level"])
        assert f"{test['level'][0]:>12.0f}{test['length'][0]:>12.0f}" in outcome.out
    assert tiny.contents(copy).items() >= before.items()


def test_a_range_of_levels_is_played_repeatably_at_any_difficulty(finished, command, tmp_path):
    def play(out, name, *flags):
        seed = finished / tiny.RUN / "seed-001/policy.safetensors"
        levels = ("--start-level=500", "--num-levels=3", "--episodes=12")
        assert command("evaluate", seed, *levels, "--out", tmp_path / out, *flags).status == 0
        return table(tmp_path / out / f"seed-001/levels-500-502{name}.csv")

    first = play("a", "")
    assert set(first["level"]) == {500, 501, 502}
    assert play("b", "") == first
    hard = play("a", "-hard", "--difficulty=Hard")
    assert (hard["level"], hard["length"] == first["length"]) == (first["level"], False)
    assert play("a", "-draw-1", "--eval-seed=1")["level"] != first["level"]


def test_videos_show_the_scored_episodes_beside_two_saliency_maps(finished, command, tmp_path):
    flags = ("--sets=test", "--video", "--video-steps=5", "--out", tmp_path)
    assert command("evaluate", finished / tiny.RUN / "seed-000", *flags).status == 0
    names = {path.name for path in (tmp_path / "seed-000").iterdir()}
    assert names == {"test.csv", "test-0.gif", "test-1.gif", "test-gates.png"}
    with Image.open(tmp_path / "seed-000/test-0.gif") as video:
        assert video.n_frames == 5
        picture = np.array(video.convert("RGB"))[20:]
    play, policy, value = (picture[:, left : left + 192] for left in (0, 196, 392))
    assert min(np.mean(play != policy), np.mean(policy != value)) > 0.5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--episodes=0", "--episodes must be at least 1"),
        ("--sets=tset", "Did you mean 'test'?"),
        ("--difficulty=medium", "easy, hard"),
        ("--start-level=2147483646 --num-levels=5", "levels must lie from 0"),
        ("--sets=test --start-level=3", "not both"),
    ],
)
def test_bad_flags_are_named_and_nothing_is_written(copy, command, flags, message):
    before = tiny.contents(copy)
    tiny.assert_refused(command("evaluate", copy / tiny.RUN, *flags.split()), message)
    assert tiny.contents(copy) == before


def test_folders_without_one_runs_policies_are_explained(copy, command):
    tiny.assert_refused(command("evaluate", copy / "nowhere"), "there is no run at")
    (copy / tiny.RUN / "seed-000/policy.safetensors").unlink()
    assert "seed-000, which has saved no policy" in command("evaluate", copy, "--sets=test").out
    (copy / tiny.RUN / "seed-001").rename(copy / "seed-001")
    tiny.assert_refused(command("evaluate", copy), "holds 2 runs")
    tiny.assert_refused(command("evaluate", copy / tiny.RUN), "has saved a policy yet")


@pytest.fixture(scope="module")
def april(tmp_path_factory):
    out = tmp_path_factory.mktemp("april")
    flags = ("--steps=96", "--eval-episodes=4", "--curve-episodes=4", f"--out={out}")
    assert main(["april", *tiny_flags(), *flags]) == 0
    return out / "navworld/april-small/seed-000"


def test_april_is_scored_and_filmed_on_its_fixed_sets(april, command):
    assert command("evaluate", april, "--video", "--videos=4", "--video-steps=3").status == 0
    scores = read_scores(april)["returns"]
    assert {name: table(april / f"evaluation/{name}.csv")["return"] for name in scores} == scores
    with Image.open(april / "evaluation/ext-8-3.gif") as video:
        assert video.width == 4 * 196 - 4  # frame, attention, target and masked frame
    tiny.assert_refused(
        command("evaluate", april, "--start-level=3"), "--start-level does not apply"
    )


def test_real_runs_of_both_studies_share_one_report(april, copy, command):
    shutil.copytree(april, copy / "navworld/april-small/seed-000")
    assert command("report", copy, "--resamples=100").status == 0
    names = " ".join(path.name for path in (copy / "report").rglob("*"))
    for part in ("test-curves.pdf", "test-scores.tex", "ext-curves.png", "attention-navworld.png"):
        assert part in names
    assert "Skipped" not in (copy / "report/index.html").read_text()


def test_a_copied_seed_counts_once_and_other_episodes_replace_no_list(copy, command, monkeypatch):
    monkeypatch.setenv("HOME", str(copy))
    shutil.rmtree(copy / tiny.RUN / "seed-001")
    shutil.copytree(copy / tiny.RUN / "seed-000", copy / tiny.RUN / "seed-001")
    (place := copy / "lists/seed-000").mkdir(parents=True)
    (place / "test.csv").write_text("other episodes")
    for _ in range(2):
        out = command("evaluate", copy / tiny.RUN, "--sets=test", "--out=~/lists").out
    assert "seed-001, which is the same seed as seed-000" in out
    assert out.count("Seed 0 at step") == 1
    assert {path.name for path in place.iterdir()} == {"test.csv", "test-earlier-1.csv"}
    assert (place / "test-earlier-1.csv").read_text() == "other episodes"


def changed_policy(out, change):
    weights, header = read_policy(STORED / "policy.safetensors")
    change(header)
    write_policy(out / "policy.safetensors", weights, header)
    return out / "policy.safetensors"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.pop("study"), "its study must be text"),
        (lambda header: header.update(seed=-1), "its seed must be a whole number"),
        (lambda header: header.update(settings={}), "KeyError: 'env'"),
        (lambda header: header["network"]["options"].update(dropout=0.1), "dropout"),
        (lambda header: header["network"]["options"].update(width="wide"), "cannot be built"),
        (lambda header: header["network"]["options"].update(embedding=8), "saved arrays lack"),
    ],
)
def test_a_header_of_the_wrong_shape_is_named(tmp_path, command, change, message):
    tiny.assert_refused(command("evaluate", changed_policy(tmp_path, change)), message)
    assert not (tmp_path / "evaluation").exists()


def test_what_a_policy_names_is_imported_only_on_request(tmp_path, command, monkeypatch):
    (tmp_path / "named_by_policy.py").write_text("import sys; print('RAN', file=sys.stderr)")
    monkeypatch.syspath_prepend(tmp_path)
    settings = {"gymnasium_id": "named_by_policy:Foo-v0"}
    file = changed_policy(tmp_path, lambda own: own.update(study="gymnasium", settings=settings))
    load_policy(file)
    tiny.assert_refused(command("evaluate", file), "--env=named_by_policy:Foo-v0")
    assert "named_by_policy" not in sys.modules
    assert "RAN" in command("evaluate", file, "--import-code").err
