"""How seeds are spread over hosts, devices and threads. That changes speed, and not results."""

import math
import re
import threading
import warnings
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import jax

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.training.machine import cores, on_cpu
from jaxrl_apdac.training.seeds import Batching

type Precision = Literal["float32", "bfloat16"]
_YEAR_MS = 365 * 86_400_000
INDEPENDENT_TPU_HOST = (
    "TPU_PROCESS_BOUNDS=1,1,1 TPU_CHIPS_PER_PROCESS_BOUNDS=2,2,1 TPU_VISIBLE_CHIPS=0,1,2,3 "
    "TPU_PROCESS_ADDRESSES=localhost:8476 TPU_PROCESS_PORT=8476 CLOUD_TPU_TASK_ID=0"
)
"""These variables describe a TPU slice that consists of one host with four chips."""


@dataclass(frozen=True, kw_only=True)
class Execution:
    precision: Precision
    kernels: Kernels
    acting: Batching
    learning: Batching
    devices: int = 1
    groups: int
    """Sets of seeds on a device, with a thread and a pool each: one simulates as another learns."""
    threads: int
    """Of each pool of environments."""
    evaluation_rows: int
    """Act on this many unfinished episodes of each seed in a call."""

    @property
    def stacked(self) -> bool:
        """Whether seeds are stacked, which copies them and compiles anew for each count."""
        return "vmap" in (self.acting.mode, self.learning.mode)

    def spread(self, seeds: int, devices: int) -> "Execution":
        """For that many seeds on up to that many devices, with the cores shared out."""
        seeds = max(seeds, 1)
        devices = min(devices, seeds)
        # All groups' threads share one interpreter lock, so more devices get fewer groups each.
        groups = math.ceil(self.groups / devices)
        # An accelerator's groups take turns at its share of the cores. A CPU's all work at once.
        busy = min(seeds, devices * groups) if on_cpu() else devices
        return replace(self, devices=devices, groups=groups, threads=math.ceil(cores() / busy))

    @staticmethod
    def for_platform(platform: str) -> "Execution":
        cpu = platform == "cpu"
        return Execution(
            precision="float32" if cpu else "bfloat16",
            kernels=Kernels.for_platform(platform),
            acting=Batching("map" if cpu else "vmap"),
            learning=Batching("map"),
            groups=min(cores(), 8) if cpu else 3,
            threads=cores(),
            evaluation_rows=4 if cpu else 32,
        )

    @staticmethod
    def choose(
        precision: Precision | Literal["auto"] = "auto",
        batching: Literal["auto", "vmap", "map"] = "auto",
    ) -> "Execution":
        device = jax.local_devices()[0]
        execution = Execution.for_platform(device.platform)
        # NVIDIA GPUs before Ampere only emulate bfloat16.
        if str(getattr(device, "compute_capability", "")).startswith(("5.", "6.", "7.")):
            execution = replace(execution, precision="float32")
        return execution.overridden(precision, batching)

    def overridden(
        self, precision: Precision | Literal["auto"], batching: Literal["auto", "vmap", "map"]
    ) -> "Execution":
        execution = self if precision == "auto" else replace(self, precision=precision)
        if batching == "auto":
            return execution
        return replace(execution, acting=Batching(batching), learning=Batching(batching))


class Host(NamedTuple):
    """One of `total` processes that share the seeds of a run, counted from 0."""

    number: int
    total: int

    @staticmethod
    def parse(text: str) -> "Host":
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(
                f"--host must be I/N, counted from 0: four hosts are 0/4 to 3/4. Got {text!r}"
            )
        return Host(int(match[1]), int(match[2]))

    @staticmethod
    def find(flag: str | None) -> "Host":
        """Use the flag, or else what JAX already knows. This never looks for a cluster."""
        return Host.parse(flag) if flag else Host(jax.process_index(), jax.process_count())

    def share(self, seeds: range) -> range:
        """Return this host's seeds. When seeds are added, the earlier ones keep their hosts."""
        return seeds[(self.number - seeds.start) % self.total :: self.total]


def warn_if_tied_to_a_pod() -> None:
    """Warn if the TPU runtime has joined this host to others. We cannot wait for those."""
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        warnings.warn(
            f"this host is joined to the rest of its TPU pod ({jax.process_count()} hosts), so the "
            "first host to finish or fail may end the others. To make the hosts independent, give "
            f"each its --host I/N and set {INDEPENDENT_TPU_HOST}",
            stacklevel=1,
        )


def wait_for_other_hosts(stop: threading.Event) -> None:
    """Wait under `jax.distributed`, which ends all processes soon after the first one leaves."""
    if jax.distributed.is_initialized() and jax.process_count() > 1:
        from orbax.checkpoint.multihost import get_barrier_sync_fn

        barrier = {"key": "jaxrl_apdac", "timeout_ms": _YEAR_MS}
        waiting = threading.Thread(target=get_barrier_sync_fn(), kwargs=barrier, daemon=True)
        waiting.start()
        while waiting.is_alive() and not stop.is_set():
            waiting.join(0.2)
