"""Compiling for an NVIDIA H100 with XLA's CUDA back end, on a machine that need not have one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

import jax
from jax.experimental import topologies

from jaxrl_apdac.base.interface import InputError, Tree

BYTES_PER_SECOND = 2.7e12
"""Four fifths of the H100's nominal memory bandwidth."""
SECONDS_PER_KERNEL = 2e-6
"""An assumed least time for a kernel, however little it moves."""

_TARGET = """
gpu_device_info {
  name: "NVIDIA H100 80GB HBM3"
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 device_address_bits: 64
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  driver_version: "13.0.0" runtime_version: "13.0.0" dnn_version: "9.27.0"
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 27 } device_description_str: "H100"
"""


def has_cuda_compiler() -> bool:
    return any(find_spec(f"jax_cuda{version}_plugin") for version in (13, 12))


def require_cuda_compiler() -> None:
    if not has_cuda_compiler():
        raise InputError(
            "--parts compiled needs JAX's CUDA plug-in, though no GPU. Install jaxrl-apdac with "
            "its extra [cuda], or in a checkout use: "
            f'uv run --with "jax[cuda13]=={jax.__version__}" ...'
        )


def lower(function: Any, *arguments: Tree, **keywords: Tree) -> jax.stages.Lowered:
    """Trace a jitted function as a GPU's process would, on its arguments' shapes."""
    with tracing_for_a_gpu():
        lowered: jax.stages.Lowered = function.lower(*arguments, **keywords)
    return lowered


def compile_lowered(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Autotuning needs the device, so cuDNN's algorithms and their workspaces stay unknown."""
    return lowered.compile({"xla_gpu_autotune_level": 0})


@contextmanager
def tracing_for_a_gpu() -> Iterator[None]:
    """Networks and learners choose their forms by the default device."""
    with jax.default_device(_device()):
        yield


@cache
def _device() -> Any:
    """Without a driver, the plug-in loads only if `jax_platforms` leaves CUDA out."""
    topology = topologies.get_topology_desc("h100", "cuda", target_config=_TARGET, topology="1x1x1")
    return topology.devices[0]
