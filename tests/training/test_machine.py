import platform
import resource
import subprocess
import sys

import psutil
import pytest

from jaxrl_apdac.training import machine
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.memory import seeds_at_once

VERSION_1 = {
    "self": "4:memory:/job/step\n2:cpu,cpuacct:/job\n0::/\n",
    "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
    "memory/job/memory.limit_in_bytes": "5000",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/job/cpu.cfs_quota_us": "250000",
    "cpu/job/cpu.cfs_period_us": "100000",
}
VERSION_2 = {
    "self": "0::/job/step\n",
    "job/step/memory.max": "max",
    "job/memory.max": "5000",
    "job/step/cpu.max": "250000 100000",
    "job/cpu.max": "max 100000",
}


@pytest.mark.skipif(not psutil.LINUX, reason="control groups are Linux's")
@pytest.mark.parametrize("files", [VERSION_1, VERSION_2], ids=["v1", "v2"])
def test_the_limits_of_a_control_group_and_its_parents_are_seen(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda self: range(64))
    assert (machine.free_memory()["host memory"], machine.cores()) == (5000, 3)


def limit(monkeypatch, kind, size):
    limits = {kind: size}
    monkeypatch.setattr(resource, "getrlimit", lambda k: (limits.get(k, resource.RLIM_INFINITY),))


@pytest.mark.parametrize(("files", "held", "seeds"), [(32, 4, 1), (64, 4, 9), (256, 200, 8)])
def test_a_wave_leaves_open_files_for_saving(monkeypatch, files, held, seeds):
    limit(monkeypatch, resource.RLIMIT_NOFILE, files)
    monkeypatch.setattr(psutil.Process, "num_fds", lambda self: held)
    assert seeds_at_once(10, 1, lambda count: Memory(0, 0)) == seeds


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")
def test_a_freed_block_of_fifty_megabytes_is_used_again_without_being_mapped_afresh():
    script = """
import resource
from jaxrl_apdac.training.machine import reuse_freed_memory
reuse_freed_memory()
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 50_000_000
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 20  # of 12,207 pages
