"""The learner on one core of a CPU, beside the most that the core can multiply and add."""

import ctypes
from dataclasses import replace
from typing import Any

import jax
import psutil

from experiments.benchmark.isolation import Result
from experiments.benchmark.measurements import learner_alone
from experiments.benchmark.timing import seconds_per_call
from jaxrl_apdac.base.interface import Tree
from jaxrl_apdac.envs.procgen import SPEC
from jaxrl_apdac.families.ppo.build import ppo_trainer, procgen_games
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.native import build
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.settings import Settings


def share_of_peak(name: str, settings: Settings[str], execution: Execution) -> Result:
    """Run it `isolated`, since it confines its process to one core before JAX starts threads."""
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[:1])
    result = learner_alone(name, settings, 1, replace(execution, threads=1))
    reached, peak = result.steps_per_second * _operations_per_step(settings, execution), _peak()
    note = f"{reached / 1e9:.0f} GFLOP/s, {reached / peak:.0%} of the peak of {peak / 1e9:.0f}"
    return result._replace(note=note)


def _operations_per_step(settings: Settings[str], execution: Execution) -> float:
    """XLA's count for plain JAX, which Winograd's convolutions undercut."""
    network, _ = ppo_trainer(
        settings, procgen_games(settings, 1), replace(execution, kernels=Kernels())
    )

    def outputs(weights: Tree) -> Any:
        frames = SPEC._replace(obs=network.input).blank_obs(1)
        prediction: Any = network.module.apply({"params": weights}, frames)
        return prediction.logits.sum() + prediction.value.sum()

    counts: list[Any] = [
        jax.jit(function).lower(network.shapes).cost_analysis()
        for function in (outputs, jax.grad(outputs))
    ]
    return float(sum(count["flops"] for count in counts))


def _peak() -> float:
    run = ctypes.CDLL(build()).jaxrl_apdac_multiply_adds
    run.restype = ctypes.c_double
    arguments = (ctypes.c_int64(10**7), ctypes.c_float(0.5), ctypes.byref(ctypes.c_float()))
    return float(run(*arguments)) / seconds_per_call(lambda: run(*arguments))
