"""The `video` set of the MuJoCo tasks, from the flags to the report."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

from jaxrl_apdac.families.april.control import clips_in
from jaxrl_apdac.runs.records import read_run, read_scores
from tests.april_tiny import tiny_flags
from tests.tiny import assert_refused

SHORT = ["--steps=96", "--eval-episodes=4", "--curve-episodes=4"]
COLOURS = (255, 0, 0), (0, 0, 255)


@pytest.fixture
def clips(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for number, colour in enumerate(COLOURS):
        (folder := tmp_path / f"clips/{number}").mkdir(parents=True)
        for frame in range(3):
            Image.new("RGB", (30, 20), colour).save(folder / f"{frame}.png")
    return tmp_path / "clips"


def test_every_clip_is_used_and_keeps_its_colours(clips):
    opened = clips_in(clips, 100)
    assert opened.lengths.tolist() == [3, 3]
    assert set(map(tuple, np.reshape(opened.frames, (-1, 3)))) == set(COLOURS)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--env=navworld", "--videos={clips}"], "--videos does not apply to --env navworld"),
        (["--env=walker", "--video-frames=50"], "--video-frames does not apply without --videos"),
        (["--env=walker", "--videos={clips}/absent"], "absent"),
    ],
)
def test_videos_that_cannot_be_used_are_refused(command, clips, tmp_path, flags, message):
    flags = [flag.format(clips=clips) for flag in flags]
    assert_refused(command("april", *flags, "--out", tmp_path / "runs"), message)
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_videos_add_a_set_that_changes_no_training_and_can_be_scored_later(
    command, clips, tmp_path
):
    pytest.importorskip("dm_control")
    train = ["april", *tiny_flags(env="walker"), *SHORT]
    assert command(*train, "--out", tmp_path / "plain").status == 0
    assert command(*train, "--out", tmp_path / "video", "--videos", clips).status == 0
    plain, video = (tmp_path / name / "walker/april-small/seed-000" for name in ("plain", "video"))
    returns = read_scores(video)["returns"]
    on_video = returns.pop("video")
    assert returns == read_scores(plain)["returns"]
    assert on_video != returns["inter"]
    assert read_run(video)["departures"] == read_run(plain)["departures"]

    def scored(seed, *flags):
        assert command("evaluate", seed, "--sets=video", *flags).status == 0
        lines = (seed / "evaluation/video.csv").read_text().splitlines()
        return [float(row["return"]) for row in csv.DictReader(lines)]

    assert scored(video) == scored(plain, "--clips", clips) == on_video
    assert_refused(command("evaluate", plain, "--sets=video"), "video")
    assert command("report", tmp_path / "video", "--resamples=100").status == 0
    assert list((tmp_path / "video/report").rglob("*video-curves*"))

    shutil.rmtree(tmp_path / "cache")
    assert_refused(command("evaluate", video, "--sets=video"), "--clips")
    moved = clips.rename(tmp_path / "moved")
    assert command(*train, "--out", tmp_path / "video", "--videos", moved).status == 0
