"""The loop's bookkeeping, with a trainer whose whole state is a counter."""

import math
import shutil
import threading

import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp
from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.runs.folder import open_seeds
from jaxrl_apdac.runs.records import read_metrics, read_run, read_scores
from jaxrl_apdac.runs.stored import SeedContents
from jaxrl_apdac.training.loop import train
from jaxrl_apdac.training.status import Status
from tests.counting import Counting, assert_complete, bare_plan, counting_experiment, curve
from tests.tiny import rows


def run(folder, seeds, steps, trainer=None, status=None, curve=curve, **options):
    record = {"study": "", "network": {}, "settings": {}, "evaluation": {"episodes": 1}}
    plan = bare_plan(steps, 25, save_every=40, **options)
    status = status or Status()
    with open_seeds(folder, seeds, record | {"steps": steps}) as folders:
        train(counting_experiment(trainer, curve), plan, folders, status)
    return status


def saved(seed):
    return sorted(path.name for path in (seed / "checkpoints").iterdir())


@pytest.mark.parametrize("groups", [1, 3])
def test_frozen_weights_are_evaluated_and_saved_on_schedule(tmp_path, groups):
    run(tmp_path, range(4), 90, groups=groups)
    for seed in tmp_path.iterdir():
        assert_complete(seed, 90)
        points = {row["step"]: row["test/return"] for row in rows(seed) if "test/return" in row}
        assert points == {30: 30, 50: 50, 80: 80, 90: 90}
        assert saved(seed) == ["80", "90"]


def test_seeds_behind_catch_up_and_then_join_the_others(tmp_path):
    run(tmp_path, [0], 50)
    run(tmp_path, [1], 20)
    trainer = Counting()
    run(tmp_path, range(3), 70, trainer)
    assert trainer.starts == [([2], 0), ([1, 2], 20), ([0, 1, 2], 50)]
    for seed in tmp_path.iterdir():
        assert_complete(seed, 70)


def test_a_smaller_budget_takes_nothing_away(tmp_path):
    run(tmp_path, [0], 50)
    trainer = Counting()
    run(tmp_path, [0], 20, trainer)
    assert trainer.starts == []
    assert read_run(tmp_path / "seed-000")["steps"] == 50
    assert_complete(tmp_path / "seed-000", 50)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_diverged_seed_is_named_and_the_others_go_on(tmp_path, bad):
    said = []
    trainer = Counting(lambda seed, step: bad if (seed, step) == (1, 60) else 0.0)
    status = run(tmp_path, range(3), 90, trainer, Status(say=said.append))
    assert list(status.failures) == [1]
    assert said == ["Seed 1 stopped: its loss or weights turned NaN or infinite at step 60."]
    for name in ("seed-000", "seed-002"):
        assert_complete(tmp_path / name, 90)
    stopped = tmp_path / "seed-001"
    assert (rows(stopped)[-1]["step"], saved(stopped), read_scores(stopped)) == (50, ["40"], None)
    assert "step 60" in read_run(stopped)["failure"]


def test_stopping_saves_the_last_whole_iteration(tmp_path):
    status = Status()
    run(
        tmp_path,
        [0],
        90,
        Counting(lambda seed, step: (step == 60 and status.stop.set()) or 0),
        status,
    )
    assert (saved(tmp_path / "seed-000"), read_scores(tmp_path / "seed-000")) == (
        ["40", "60"],
        None,
    )
    run(tmp_path, [0], 90)
    assert_complete(tmp_path / "seed-000", 90)


def test_training_goes_on_beside_an_evaluation_but_no_checkpoint_overtakes_it(tmp_path):
    past_the_save, seen = threading.Event(), []

    def slow_curve(seeds, step, weights, tick):
        if step == 30:
            seen.append((past_the_save.wait(30), (tmp_path / "seed-000/checkpoints/40").exists()))
        return curve(seeds, step, weights, tick)

    trainer = Counting(lambda seed, step: (step == 50 and past_the_save.set()) or 0)
    run(tmp_path, [0], 60, trainer, curve=slow_curve)
    assert seen == [(True, False)]


def test_rows_past_the_checkpoint_and_a_cut_line_are_written_once(tmp_path):
    seed = tmp_path / "seed-000"
    run(tmp_path, [0], 60)
    shutil.rmtree(seed / "checkpoints/60")
    with (seed / "metrics.jsonl").open("a") as file:
        file.write('{"step": 70, "cou')
    run(tmp_path, [0], 90)
    assert_complete(seed, 90)
    assert tensorboard_steps(seed) == list(range(10, 91, 10))


def tensorboard_steps(seed):
    [file] = (seed / "tensorboard").iterdir()
    data, steps = file.read_bytes(), []
    while data:
        end = 12 + int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12:end]), data[end + 4 :]
        steps += [event.step for value in event.summary.value if value.tag == "count"]
    return steps


def test_tensorboards_file_is_framed_as_its_own_writer_frames_it(tmp_path):
    run(tmp_path, [0], 10)
    [file] = (tmp_path / "seed-000/tensorboard").iterdir()
    writer = RecordWriter(str(tmp_path / "theirs"))
    writer.write(file.read_bytes()[12:-4])
    writer.close()
    assert file.read_bytes() == (tmp_path / "theirs").read_bytes()


def damage(checkpoint, how):
    if how == "checksum":
        shutil.rmtree(checkpoint)
        ocp.save_checkpointables(
            checkpoint, {"arrays": {"count": np.array(7)}, "check": {"crc32": 1}}
        )
    else:
        for file in checkpoint.rglob("d/*"):
            file.write_bytes(file.read_bytes()[:5])


@pytest.mark.parametrize("how", ["cut", "checksum"])
def test_a_damaged_checkpoint_falls_back_and_says_so(tmp_path, how):
    said, trainer = [], Counting()
    run(tmp_path, [0], 60)
    damage(tmp_path / "seed-000/checkpoints/60", how)
    run(tmp_path, [0], 70, trainer, Status(say=said.append))
    assert "60 is damaged; falling back to step 40" in said[0]
    assert trainer.starts == [([0], 40)]
    assert_complete(tmp_path / "seed-000", 70)


def test_with_no_readable_checkpoint_nothing_is_overwritten(tmp_path):
    run(tmp_path, [0], 30)
    damage(tmp_path / "seed-000/checkpoints/30", "cut")
    with pytest.raises(InputError, match="no checkpoint in"):
        run(tmp_path, [0], 70)
    assert_complete(tmp_path / "seed-000", 30)


def test_fresh_games_are_recorded_and_remembered(tmp_path):
    run(tmp_path, [0], 20, fresh_games=True)
    run(tmp_path, [0], 40, fresh_games=True)
    run(tmp_path, [0], 60)
    assert read_run(tmp_path / "seed-000")["fresh_games"] == [20]


def test_a_stop_drops_a_point_of_the_curve_that_listens_for_it_and_still_saves(tmp_path):
    status = Status()

    def endless(seeds, step, weights, tick):
        status.stop.set()
        while True:
            tick(0)

    run(tmp_path, [0], 60, status=status, curve=endless)
    rows, _ = read_metrics(tmp_path / "seed-000")
    assert not any("test/return" in row for row in rows)
    assert SeedContents.read(tmp_path / "seed-000").checkpoint == rows[-1]["step"]
