import csv
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from jaxrl_apdac import load_policy
from jaxrl_apdac.cli.main import main
from jaxrl_apdac.runs.checkpoints import Checkpoints
from tests import tiny
from tests.atari_tiny import tiny_flags
from tests.clips import flat, write_clips, write_video

TRAIN = ["april", *tiny_flags(), "--eval-episodes=2", "--curve-episodes=2"]
SEED = "runs/pong/april-small-natural/seed-000"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("atari")
    write_clips(home / "clips")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        assert main([*TRAIN, f"--videos={home}/clips", "--steps=16", f"--out={home}/runs"]) == 0
    return home


@pytest.fixture
def home(trained, tmp_path, monkeypatch):
    """A copy, so the videos have moved since training."""
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home/cache"))
    return tmp_path / "home"


def test_a_run_on_videos_updates_evaluates_and_leaves_a_policy(trained):
    warm, last = tiny.rows(trained / SEED)
    assert "pixel/loss/q" not in warm
    assert last.keys() > {"pixel/loss/attention", "state/loss/q", "attention/background"}
    assert last.keys() > {"train/return", "test/return", "state/train/return"}
    scores = json.loads((trained / SEED / "scores.json").read_text())
    assert {name: len(own) for name, own in scores["returns"].items()} == {"train": 2, "test": 2}
    actions = load_policy(trained / SEED)(np.zeros((3, 84, 84, 4), np.uint8), jax.random.key(0))
    assert (actions.shape, actions.dtype) == ((3,), np.int32)


def test_resuming_keeps_replay_and_joins_no_new_game_to_an_old_one(home, command):
    assert command(*TRAIN, "--videos=clips", "--steps=24").status == 0
    assert [row["step"] for row in tiny.rows(home / SEED)] == [8, 16, 24]
    assert json.loads((home / SEED / "run.json").read_text())["fresh_games"] == [16]
    before, after = (Checkpoints(home / SEED / "checkpoints").load(step) for step in (16, 24))
    # Six steps, the time limit's last frame and two steps; the break; four steps.
    acted = [1] * 6 + [0, 1, 1, 0] + [1] * 4 + [0]
    assert after["replay.rows.acted"][:, 0].tolist() == acted
    frames = before["replay.rows.obs.image"]
    assert frames.shape == (10, 2, 84, 84, 1)
    np.testing.assert_array_equal(after["replay.rows.obs.image"][:10], frames)


def test_resuming_with_other_videos_is_refused(home, command):
    write_clips(home / "others", count=4)
    before = tiny.contents(home)
    tiny.assert_refused(command(*TRAIN, "--videos=others", "--steps=24"), "--videos was")
    tiny.assert_refused(command(*TRAIN, "--videos=nowhere"), "nowhere")
    assert tiny.contents(home) == before


def test_evaluating_films_the_attention_and_asks_for_the_clips_if_they_are_gone(home, command):
    shutil.rmtree(home / "cache")
    tiny.assert_refused(command("evaluate", SEED), "--clips")
    write_clips(home / "others", count=4)
    tiny.assert_refused(command("evaluate", SEED, "--clips=others"), "other clips")
    assert command("evaluate", SEED, "--clips=clips", "--video", "--sets=test").status == 0
    with (home / SEED / "evaluation/test.csv").open() as file:
        assert [row["length"] for row in csv.DictReader(file)] == ["6", "6"]
    with Image.open(home / SEED / "evaluation/test-0.gif") as film:
        assert film.width > 3.9 * 192
        assert film.n_frames > 1


def test_other_clips_make_the_video_set(home, command):
    for grey in (225, 245):  # brighter than any of the run's own
        write_video(home / f"others/{grey}.mp4", flat([grey] * 8))
    tiny.assert_refused(command("evaluate", SEED, "--sets=video"), "video")
    assert command("evaluate", SEED, "--clips=others", "--video", "--videos=1").status == 0
    for name in ("train", "test", "video"):
        assert (home / SEED / f"evaluation/{name}.csv").exists()
        with Image.open(home / SEED / f"evaluation/{name}-0.gif") as film:
            frame = np.asarray(film.convert("L"))[:, :160]
        assert (np.median(frame) > 200) == (name == "video")


@pytest.mark.slow
def test_a_seed_that_diverges_leaves_its_neighbours_games_alone(tmp_path, command, monkeypatch):
    monkeypatch.setattr("jaxrl_apdac.training.execution.cores", lambda: 1)  # so they share a group
    flags = [*TRAIN, "--background=none", "--seeds=2", "--name=run"]
    assert command(*flags, "--steps=16", "--out", tmp_path / "calm").status == 0
    shutil.copytree(tmp_path / "calm", tmp_path / "troubled")
    calm, troubled = (tmp_path / name / "pong/run" for name in ("calm", "troubled"))
    checkpoints = Checkpoints(troubled / "seed-001/checkpoints")
    arrays = checkpoints.load(16)
    shutil.rmtree(troubled / "seed-001/checkpoints")
    checkpoints.save(16, {k: x * np.nan if ".params." in k else x for k, x in arrays.items()})
    assert command(*flags, "--steps=40", "--out", tmp_path / "calm").status == 0
    assert "seed 1 has no score" in command(*flags, "--steps=40", "--out", troubled.parents[1]).err
    tiny.assert_same_seed(troubled / "seed-000", calm / "seed-000")
    assert json.loads((troubled / "seed-000/run.json").read_text())["fresh_games"] == [16]
