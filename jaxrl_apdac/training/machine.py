"""What this process may use: cores, memory and accelerators."""

import math
import resource
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import jax
import psutil

_CGROUP, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class Memory(NamedTuple):
    """Bytes. On a CPU, all come out of the host's memory."""

    device: int
    host: int
    """For the seeds on that device."""
    shared: int = 0
    """On the host, however many devices train: libraries and data."""


def cores() -> int:
    """The job's allowance, which a scheduler or a container may set below the machine's."""
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if psutil.LINUX else psutil.cpu_count() or 1
    shares = _limits("", "cpu.max") + _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([allowed, *(math.ceil(quota / period) for quota, period in shares)])


def describe_device() -> str:
    device = jax.local_devices()[0]
    return f"{cores()}-core CPU" if device.platform == "cpu" else str(device.device_kind)


def nvidia_gpus() -> int:
    """As the driver counts them, so that no backend of JAX starts."""
    if not (program := shutil.which("nvidia-smi")):
        return 0
    lines = subprocess.run([program, "-L"], capture_output=True, text=True).stdout.splitlines()
    return sum(line.startswith("GPU ") for line in lines)


def unused_nvidia_gpu() -> bool:
    return on_cpu() and nvidia_gpus() > 0


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def by_place(need: Memory) -> dict[str, int]:
    if on_cpu():
        return {"memory": sum(need)}
    return {"device memory": need.device, "host memory": need.host + need.shared}


def free_memory() -> dict[str, float]:
    """With the keys of `by_place`."""
    groups = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    limits, used = [limit for (limit,) in groups], psutil.Process().memory_info()
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(max(addresses - used.vms, 0) + used.rss)  # ulimit -v
    # The estimates include what this process has already taken.
    host = min([psutil.virtual_memory().available + used.rss, *limits])
    stats = [device.memory_stats() or {} for device in jax.local_devices()]
    device = min(counts.get("bytes_limit", math.inf) for counts in stats)
    return {"memory": host, "host memory": host, "device memory": device}


def describe_memory(need: Memory) -> str:
    if on_cpu():
        return f"about {gigabytes(sum(need))}"
    host = need.host + need.shared
    return f"about {gigabytes(need.device)} on each device and {gigabytes(host)} on the host"


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"


def _limits(controller: str, *names: str) -> list[list[int]]:
    """The numbers that this process's control group and its parents set in the files `names`.

    Version 1 of control groups has a tree for each `controller`, and version 2 one without a name.
    """
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    entries = [line.split(":", 2) for line in lines]
    joined = [
        Path(path.lstrip("/")) for _, kinds, path in entries if controller in kinds.split(",")
    ]
    groups = [_CGROUP / controller / group for path in joined for group in (path, *path.parents)]
    values = [
        [word for name in names for word in (group / name).read_text().split()]
        for group in groups
        if (group / names[0]).exists()
    ]
    return [list(map(int, value)) for value in values if value[0] not in ("max", "-1")]
