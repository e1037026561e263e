"""Waves, hosts, disk and stops, with a trainer that only counts."""

import errno
import os
import resource
import signal
import weakref
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.launch.training import train_as_command, train_in_program
from jaxrl_apdac.runs.folder import open_seeds
from jaxrl_apdac.runs.records import read_run
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.execution import Execution, Host
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.memory import seeds_at_once
from tests.counting import (
    Counting,
    assert_complete,
    counting_run,
    footprint_of,
    run_silently,
    score,
)
from tests.tiny import contents


def limit_memory(monkeypatch, device, host):
    free = {"memory": host, "host memory": host, "device memory": device}
    monkeypatch.setattr(machine, "free_memory", lambda: free)


def limit_disk(monkeypatch, free):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=free))


@pytest.fixture
def room_for_two(monkeypatch):
    limit_memory(monkeypatch, device=2, host=2)
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)


@pytest.mark.parametrize(
    ("seeds", "device", "host", "expected"),
    [
        (10, 300, 1010, 10),  # three on each of the first two devices
        (10, 299, 1010, 8),
        (10, 300, 1009, 8),  # nine fit, but would take as long as twelve
        (10, 300, 1003, 3),
        (2, 100, 1002, 2),
    ],
)
def test_a_wave_fits_every_device_and_the_host(monkeypatch, seeds, device, host, expected):
    monkeypatch.setattr(machine, "on_cpu", lambda: False)
    limit_memory(monkeypatch, device, host)
    assert seeds_at_once(seeds, 4, lambda n: Memory(100 * n, n, shared=1000)) == expected


def test_only_a_seed_that_does_not_fit_alone_is_refused(tmp_path, room_for_two):
    with pytest.raises(InputError, match=r"one seed needs about 5.0 GB of .*Count less"):
        run_silently(counting_run(tmp_path, experiment={"footprint": footprint_of(5e9)}))


def test_waves_train_every_seed_and_free_the_wave_before(tmp_path, room_for_two, capsys):
    collectors, alive = weakref.WeakSet(), []

    class Cyclic(Counting):
        def start(self, *arguments, **options):
            collectors.add(collector := super().start(*arguments, **options))
            collector.cycle = collector
            alive.append({seed for own in list(collectors) for seed in own.seeds})
            return collector

    assert train_as_command(*counting_run(tmp_path, Cyclic(), seeds=3), ["count"]) == 0
    assert alive[-1] == {2}
    for seed in range(3):
        assert_complete(tmp_path / f"count/run/seed-00{seed}", 20)
    out = capsys.readouterr().out
    for phrase in ("Waves      2, of up to 2 seeds", "100% wave 2 of 2", "over 3 seeds"):
        assert phrase in out
    more = run_silently(counting_run(tmp_path, seeds=5, dry_run=True))
    assert more.plan.waves == [(3, 4), (0, 1), (2,)]


def test_many_seeds_take_waves_that_the_limit_on_open_files_allows(tmp_path, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (256, 256))
    waves = run_silently(counting_run(tmp_path, seeds=100_000, dry_run=True)).plan.waves
    assert max(map(len, waves)) <= 64
    assert [seed for wave in waves for seed in wave] == list(range(100_000))


def test_a_stop_begins_no_further_wave(tmp_path, room_for_two, capsys):
    trainer = Counting(lambda seed, step: (step == 10 and os.kill(os.getpid(), 15)) or 0)
    run = counting_run(tmp_path, trainer, seeds=3, steps=1_000_000, save_every=10**9)
    assert train_as_command(*run, ["count"]) == 128 + signal.SIGTERM
    assert "Stopped at step" in capsys.readouterr().out
    assert not (tmp_path / "count/run/seed-002").exists()


def test_a_stop_that_leaves_nothing_undone_is_no_stop(tmp_path):
    def late(*arguments):
        os.kill(os.getpid(), signal.SIGTERM)
        return score(*arguments)

    run = counting_run(tmp_path, experiment={"score": late})
    assert train_as_command(*run, ["count"]) == 0


def test_launching_is_silent_and_prepares_after_the_checks_and_before_writing(tmp_path, capsys):
    seen, handler = [], signal.getsignal(signal.SIGTERM)
    experiment = {"prepare": lambda: seen.append(contents(tmp_path))}
    train_in_program(*counting_run(tmp_path, experiment=experiment, dry_run=True), quiet=True)
    with pytest.raises(InputError, match="more disk"):
        train_in_program(*counting_run(tmp_path, None, experiment | {"disk": 10**20}), quiet=True)
    assert seen == []
    trainer = Counting(lambda seed, step: seen.append(signal.getsignal(signal.SIGTERM)) or 0)
    folder = train_in_program(*counting_run(tmp_path, trainer, experiment), quiet=True)
    assert seen == [{}, handler, handler]
    assert_complete(folder / "seed-000", 20)
    assert tuple(capsys.readouterr()) == ("", "")


def test_a_locked_seed_of_a_later_wave_is_refused_at_the_start(tmp_path, room_for_two):
    with open_seeds(tmp_path / "count/run", [2], {"settings": {}}):
        before = contents(tmp_path)
        with pytest.raises(InputError, match="another process is training"):
            run_silently(counting_run(tmp_path, seeds=3))
        assert contents(tmp_path) == before


def test_the_disk_check_counts_what_seeds_hold_and_lets_a_finished_run_be(tmp_path, monkeypatch):
    def needed(**options):
        return run_silently(
            counting_run(tmp_path, experiment={"disk": 10**6}, **options)
        ).plan.disk.needed

    limit_disk(monkeypatch, 1_999_999)
    with pytest.raises(InputError, match=r"needs up to 2.0 MB more disk \(1.0 MB a seed\)"):
        needed(seeds=2)
    assert needed(seeds=1) == 10**6
    held = sum(path.stat().st_size for path in (tmp_path / "count/run/seed-000").rglob("*"))
    assert needed(seeds=2, steps=30, dry_run=True) == 2 * 10**6 - held
    limit_disk(monkeypatch, 0)
    assert needed(seeds=1) == 0


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED"), "ran out of memory. Count less."),
        (ValueError("RESOURCE_EXHAUSTED: Out of memory"), "ran out of memory. Count less."),
        (ValueError("INTERNAL: CUDNN_STATUS_ALLOC_FAILED"), "ran out of memory. Count less."),
        (OSError(errno.EDQUOT, "Disk quota exceeded"), "count/run: Disk quota exceeded. Earlier"),
    ],
)
def test_running_out_of_room_is_explained(tmp_path, error, message):
    def fail(seed, step):
        raise error

    with pytest.raises(OSError, match=message):
        run_silently(counting_run(tmp_path, Counting(fail)))


@given(st.integers(0, 50), st.integers(1, 50), st.integers(1, 9))
def test_hosts_share_the_seeds_evenly_and_keep_theirs_as_a_run_grows(first, count, hosts):
    seeds = range(first, first + count)
    shares = [Host(number, hosts).share(seeds) for number in range(hosts)]
    assert sorted(seed for share in shares for seed in share) == list(seeds)
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    assert set(shares[0]) <= set(Host(0, hosts).share(range(100)))


def test_a_host_trains_its_own_seeds_and_one_with_none_ends_cleanly(tmp_path, capsys):
    assert train_as_command(*counting_run(tmp_path, seeds=2, host="2/3"), ["count"]) == 0
    assert "Host 2/3 has no seed" in capsys.readouterr().out
    assert not contents(tmp_path)
    assert train_as_command(*counting_run(tmp_path, seeds=5, host="1/3"), ["count"]) == 0
    assert "1/3, with 2 of 5 seeds\nSeeds      1 to 4 by 3," in capsys.readouterr().out
    assert sorted(read_run(seed)["seed"] for seed in tmp_path.glob("count/run/*")) == [1, 4]


def test_a_host_that_is_tied_to_its_pod_is_told_the_documented_variables(tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.warns(UserWarning, match="joined to the rest of its TPU pod") as caught:
        train_as_command(*counting_run(tmp_path, host="0/4", dry_run=True), ["count"])
    variables = str(caught[0].message).partition(" and set ")[2].split()
    assert "TPU_PROCESS_BOUNDS=1,1,1" in variables
    manual = (Path(__file__).parents[1] / "docs/devices.md").read_text()
    assert set(variables) <= set(manual.split())


@pytest.mark.parametrize(
    ("platform", "seeds", "devices", "expected"),
    [
        ("cpu", 1, 1, (1, 8, 32)),
        ("cpu", 10, 1, (1, 8, 4)),
        ("cpu", 10, 4, (4, 2, 4)),
        ("gpu", 10, 1, (1, 3, 32)),
        ("gpu", 10, 4, (4, 1, 8)),
        ("gpu", 2, 8, (2, 2, 16)),
    ],
)
def test_pools_share_the_cores(monkeypatch, platform, seeds, devices, expected):
    monkeypatch.setattr("jaxrl_apdac.training.execution.cores", lambda: 32)
    monkeypatch.setattr("jaxrl_apdac.training.execution.on_cpu", lambda: platform == "cpu")
    execution = Execution.for_platform(platform).spread(seeds, devices)
    assert (execution.devices, execution.groups, execution.threads) == expected
