"""A run is refused only if the compiler's count shows that one seed cannot fit."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.families.april.atari_settings import ATARI
from jaxrl_apdac.families.registry import build_experiment
from jaxrl_apdac.launch.run import plan_run
from jaxrl_apdac.launch.training import train_as_command, train_in_program
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.memory import Footprint, Working, shortage
from jaxrl_apdac.training.programs import Program
from tests.counting import assert_complete, counting_run, run_silently

MB = 10**6


def table(row):
    return jnp.outer(row, row)  # 1,000 × 1,000 numbers take 4 MB


def one_table(seeds):
    yield Program("table", "learning", jax.jit(table), (jax.ShapeDtypeStruct((1000,), "f4"),), 1, 1)


FOOTPRINT = Footprint(
    arrays=MB,
    programs=one_table,
    total=lambda working, seeds: Memory(seeds * (2 * MB + working.learning), 0),
    generous=Working(50 * MB),
)
"""One seed needs at least 5 MB, is expected to take 6, and is guessed to take 52."""


def pretend(monkeypatch, *, cpu, free):
    places = {"memory": free, "device memory": free, "host memory": 64e9}
    monkeypatch.setattr(machine, "on_cpu", lambda: cpu)
    monkeypatch.setattr(machine, "free_memory", lambda: places)
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)


def run(folder, footprint=FOOTPRINT, **options):
    return counting_run(folder, experiment={"footprint": footprint}, **options)


@pytest.mark.parametrize("cpu", [True, False])
def test_waves_follow_the_count_and_not_the_guess(tmp_path, monkeypatch, cpu):
    pretend(monkeypatch, cpu=cpu, free=13 * MB)
    plan = run_silently(run(tmp_path, seeds=3, dry_run=True)).plan
    assert (plan.waves, plan.memory.device) == ([(0, 1), (2,)], 12 * MB)


@pytest.mark.parametrize(("cpu", "expected"), [(True, 52 * MB), (False, 6 * MB)])
def test_only_a_cpu_with_room_to_spare_goes_by_the_guess(tmp_path, monkeypatch, cpu, expected):
    pretend(monkeypatch, cpu=cpu, free=52 * MB)
    assert run_silently(run(tmp_path, dry_run=True)).plan.memory.device == expected


def test_a_seed_that_may_not_fit_is_trained_with_a_warning(tmp_path, monkeypatch, capsys):
    pretend(monkeypatch, cpu=False, free=5 * MB)
    warning = "it may need 6.0 MB of device memory, but 5.0 MB is available"
    assert train_as_command(*run(tmp_path, seeds=2), ["count"]) == 0
    assert warning in capsys.readouterr().out
    assert_complete(tmp_path / "count/run/seed-001", 20)
    with pytest.warns(UserWarning, match=warning):
        train_in_program(*run(tmp_path, dry_run=True), quiet=True)


def test_a_seed_that_cannot_learn_is_refused(tmp_path, monkeypatch):
    pretend(monkeypatch, cpu=False, free=5 * MB - 1)
    with pytest.raises(InputError, match=r"one seed needs about 5.0 MB of device .*Count less"):
        run_silently(run(tmp_path))
    assert not any(tmp_path.iterdir())


def test_arrays_that_cannot_fit_are_refused_without_compiling(tmp_path, monkeypatch):
    pretend(monkeypatch, cpu=False, free=MB - 1)
    uncompilable = replace(FOOTPRINT, programs=lambda seeds: pytest.fail("it compiled"))
    with pytest.raises(InputError, match=r"one seed needs about 1\.0 MB"):
        run_silently(run(tmp_path, uncompilable))


@pytest.mark.slow
def test_pong_at_the_papers_size_fits_a_card_of_16_gb(tmp_path, monkeypatch):
    """The working memory is XLA's count for an H100, which the tests for that GPU keep true."""
    pretend(monkeypatch, cpu=False, free=0.75 * 16e9)
    monkeypatch.setattr(Footprint, "working", Working(learning=3_900 * MB, acting=200 * MB))
    settings = ATARI.resolve("pong", preset="full", seeds=2, dry_run=True, out=tmp_path)
    monkeypatch.setattr("jaxrl_apdac.launch.run.check_disk", lambda *_: None)
    execution = Execution.for_platform("gpu")
    plan = plan_run(settings, build_experiment(settings, execution), execution, ())
    assert plan.waves == [(0,), (1,)]
    assert shortage(plan.memory) is None
