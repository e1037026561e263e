"""What this process may use: cores, memory, accelerators and disk."""

import ctypes
import logging
import math
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import NamedTuple

import jax
import psutil

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.runs.records import seed_path

_CGROUP, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MOST_LOG_RECORDS = 1000
_MALLOC_BYTES = {-1: 2**28, -2: 2**26, -3: 2**26}  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD
# XLA's own status, and those that it passes on from the CUDA driver, cuBLAS and cuDNN.
_STATUS = re.compile(r"RESOURCE_EXHAUSTED|CUDA_ERROR_OUT_OF_MEMORY|CU[A-Z]+_STATUS_ALLOC_FAILED")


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


def reuse_freed_memory() -> None:
    """Let glibc keep freed blocks of up to 64 MB, for the rest of this process's life.

    XLA frees its working memory after each call on a CPU. Past 32 MB, glibc would hand it back to
    the system, and mapping it afresh takes up to a tenth of the time.
    """
    if on_cpu() and platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_BYTES.items():
            ctypes.CDLL(None).mallopt(option, size)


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


def gpu_job_variables() -> dict[str, str]:
    """Return the environment variables that make a job insist on its GPU."""
    if os.environ.get("JAX_PLATFORMS", "").startswith("rocm"):
        return {}  # the user has chosen an AMD GPU
    return {"JAX_PLATFORMS": "cuda,cpu"}


def require_cuda_if_asked() -> None:
    """If JAX_PLATFORMS names CUDA first, start it, or raise an error that says why it failed.

    Left alone, JAX logs the cause and carries on with the CPU, even when JAX_PLATFORMS names CUDA.
    Call this before anything else starts JAX, which tries its plug-ins only once.
    """
    if (jax.config.jax_platforms or "").split(",")[0] != "cuda":
        return
    logger, log = logging.getLogger("jax"), BufferingHandler(_MOST_LOG_RECORDS)
    logger.addHandler(log)
    try:
        jax.devices("cuda")
    except (RuntimeError, AssertionError) as error:  # JAX asserts that some backend has started
        # A plug-in's error is only logged. What is raised afterwards is its consequence.
        logged = [str(record.exc_info[1]) for record in log.buffer if record.exc_info]
        cause = " ".join((logged[0] if logged else _explain(error)).split())
        raise OSError(f"CUDA did not start: {cause}\n{installation_advice()}") from None
    finally:
        logger.removeHandler(log)


def installation_advice() -> str:
    return (
        f'In a checkout, use: uv run --with "jax[cuda13]=={jax.__version__}" ...\n'
        "Elsewhere, install jaxrl-apdac with its extra [cuda].\n"
        "For a driver before 580, or a V100 or older card, use the extra [cuda12] instead, or "
        'jax[cuda12] with "nvidia-cudnn-cu12<9.11".'
        "\nThe two conflict, so change from one to the other in a new environment."
    )


def _explain(error: Exception) -> str:
    if isinstance(error, AssertionError) or "Unknown backend" in str(error):
        return "this process sees no NVIDIA device."
    if "not in the list of known backends" in str(error):
        return "JAX's CUDA plug-in is not installed."
    return str(error).partition(" (set JAX_PLATFORMS")[0]


def is_out_of_memory(error: BaseException) -> bool:
    """A function's first call raises `JaxRuntimeError`, but its later calls raise `ValueError`."""
    return isinstance(error, RuntimeError | ValueError) and bool(_STATUS.search(str(error)))


@contextmanager
def explaining_out_of_memory(remedy: str) -> Iterator[None]:
    """Replace JAX's error by an `OSError` that says what the user can do."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise OSError(f"the device ran out of memory. {remedy}") from None


class Disk(NamedTuple):
    needed: int
    """The bytes that the run needs beyond those that its seeds already take."""
    free: int


def check_disk(folder: Path, saved: Mapping[int, int], steps: int, per_seed: int) -> Disk:
    """Refuse a run that may not fit. `saved` maps each seed to the step of its checkpoint."""
    held = [_size(seed_path(folder, s)) if step else 0 for s, step in saved.items() if step < steps]
    needed = sum(max(per_seed - size, 0) for size in held)
    free = shutil.disk_usage(nearest_existing(folder)).free
    if needed > free:
        raise InputError(
            f"this run needs up to {gigabytes(needed)} more disk ({gigabytes(per_seed)} a seed), "
            f"but {gigabytes(free)} is free at {folder}. Lower --seeds, free some space or "
            "change --out."
        )
    return Disk(needed, free)


def check_writable(folder: Path) -> None:
    place = nearest_existing(folder)
    if not place.is_dir() or not os.access(place, os.W_OK):
        raise InputError(f"cannot write to {folder}: {place} is no writable folder. Change --out.")


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if os.access(path, os.F_OK))


def _size(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a dry run may look while the run is saving
            size += path.lstat().st_size
    return size
