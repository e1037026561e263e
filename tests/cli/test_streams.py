"""A run outlives its terminal, its pipe and its locale."""

import io
import os
import signal
import subprocess
import sys

import pytest
from absl.logging import PythonHandler

from jaxrl_apdac.launch.display import forgiving_output, handling_stops
from jaxrl_apdac.launch.training import train_as_command, train_in_program
from jaxrl_apdac.runs.stored import SeedContents
from tests import tiny
from tests.counting import Counting, assert_complete, counting_run


def test_signs_are_spelled_out_for_an_ascii_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    train_in_program(*counting_run(tmp_path / "é", seeds=2), quiet=False)
    assert b"20.00 +/- 0.00" in out.buffer.getvalue()
    assert rb"\xe9/count/run" in out.buffer.getvalue()


@pytest.mark.parametrize("how", ["absent", "closed", "unread"])
def test_a_run_goes_on_when_nobody_can_read_it(tmp_path, monkeypatch, how):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:  # closing it would fail on anything left to flush
        monkeypatch.setattr(sys, "stdout", None if how == "absent" else pipe)
        if how == "closed":
            pipe.close()
        train_in_program(*counting_run(tmp_path), quiet=False)
    assert_complete(tmp_path / "count/run/seed-000", 20)


def test_a_logger_that_is_closed_meanwhile_leaves_the_real_stream_open(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    handler = PythonHandler(stream)
    with forgiving_output():
        handler.close()
    assert not stream.closed


def test_a_hangup_saves_unless_it_is_ignored_as_under_nohup(tmp_path):
    trainer = Counting(lambda seed, step: (step == 10 and os.kill(os.getpid(), signal.SIGHUP)) or 0)
    run = counting_run(tmp_path, trainer, steps=1_000_000, save_every=10**9)
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with handling_stops(print):
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        signal.signal(signal.SIGHUP, lambda *_: None)
        assert train_as_command(*run, ["count"]) == 128 + signal.SIGHUP
    finally:
        signal.signal(signal.SIGHUP, earlier)
    assert SeedContents.read(tmp_path / "count/run/seed-000").checkpoint >= 10


@pytest.mark.long
@pytest.mark.parametrize("ending", [">&- 2>&-", "2>&1 | true"])
def test_a_command_ends_well_with_its_output_closed(tmp_path, ending):
    words = [
        sys.executable,
        "-m",
        "experiments.apdac",
        *tiny.FLAGS,
        "--steps=64",
        "--out",
        tmp_path,
    ]
    subprocess.run(["bash", "-o", "pipefail", "-c", f'"$@" {ending}', "-", *words], check=True)
    assert SeedContents.read(tmp_path / tiny.RUN / "seed-000").is_scored(64, 2)
