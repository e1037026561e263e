"""The choices that affect speed and not what is learned. The benchmark compares them."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import jax

from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.training.machine import cores, on_cpu
from jaxrl_apdac.training.seeds import Batching

type Precision = Literal["float32", "bfloat16"]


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
    pieces: bool
    """Dispatch an update step by step, so that other groups can act in between."""
    evaluation_rows: int | None
    """Act on this many unfinished episodes a call, or on all episodes at once."""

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
            pieces=True,
            evaluation_rows=4 if cpu else None,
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
