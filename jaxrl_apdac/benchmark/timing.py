"""Timing calls that run on the device."""

import time
from collections.abc import Callable
from typing import Any

import jax

from jaxrl_apdac.benchmark.isolation import Result, peak_host_bytes


def seconds_per_call(call: Callable[[], Any]) -> float:
    """The mean over three seconds or one call, after a call to warm up."""
    jax.block_until_ready(call())
    began, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < 3:
        jax.block_until_ready(call())
        calls += 1
    return seconds / calls


def measured(name: str, speed: float, note: str = "") -> Result:
    device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    return Result(name, speed, peak_host_bytes(), device, note)
