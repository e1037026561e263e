"""Networks as users write them, in our trainer and in the peer's. `peer.py` has their twins."""

import importlib.util
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from flax import nnx
from jax import Array

from experiments.benchmark.isolation import Result, isolated
from experiments.benchmark.measurements import whole_trainer
from experiments.benchmark.parts import Setup, Sizes
from experiments.benchmark.procgen import peer_run, short_run
from jaxrl_apdac import ActorCritic, from_nnx
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.settings import Settings

_ACTIONS = 15


def _heads(x: Array, units: int) -> tuple[Array, Array]:
    x = nn.relu(nn.Dense(units)(x.reshape(x.shape[0], -1)))
    return nn.Dense(_ACTIONS)(x), nn.Dense(1)(x)


class _Impala(nn.Module):
    @nn.compact
    def __call__(self, frames: Array) -> tuple[Array, Array]:
        x = frames / 255
        for channels in (16, 32, 32):
            x = nn.max_pool(nn.Conv(channels, (3, 3))(x), (3, 3), (2, 2), "SAME")
            for _ in range(2):
                x += nn.Conv(channels, (3, 3))(nn.relu(nn.Conv(channels, (3, 3))(nn.relu(x))))
        return _heads(nn.relu(x), 256)


class _Nature(nn.Module):
    @nn.compact
    def __call__(self, frames: Array) -> tuple[Array, Array]:
        x = frames / 255
        for channels, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            x = nn.relu(nn.Conv(channels, (size, size), stride, "VALID")(x))
        return _heads(x, 512)


class _Depthwise(nn.Module):
    @nn.compact
    def __call__(self, frames: Array) -> tuple[Array, Array]:
        x = nn.relu(nn.Conv(24, (5, 5), 2)(frames / 255))
        for channels, size in ((48, 3), (96, 5)):
            x = nn.Conv(x.shape[-1], (size, size), 2, feature_group_count=x.shape[-1])(x)
            x = nn.relu(nn.Conv(channels, (1, 1))(x))
        return _heads(nn.avg_pool(x, (2, 2), (2, 2)), 256)


class _InNNX(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        widths = ((3, 32), (32, 64), (64, 64))
        self.convolutions = nnx.List([nnx.Conv(*pair, (3, 3), rngs=rngs) for pair in widths])
        self.hidden = nnx.Linear(64 * 8 * 8, 256, rngs=rngs)
        self.policy, self.value = (nnx.Linear(256, n, rngs=rngs) for n in (_ACTIONS, 1))

    def __call__(self, frames: Array) -> tuple[Array, Array]:
        x = jnp.asarray(frames / 255)
        for convolve in self.convolutions:
            x = nnx.max_pool(nnx.relu(convolve(x)), (2, 2), (2, 2))
        x = nnx.relu(self.hidden(x.reshape(x.shape[0], -1)))
        return self.policy(x), self.value(x)


NETWORKS = {
    "built-in IMPALA": ActorCritic(_ACTIONS, shared_stages=3, attention=False),
    "plain IMPALA": _Impala(),
    "Nature CNN": _Nature(),
    "depthwise": _Depthwise(),
    "NNX": from_nnx(_InNNX),
}


def networks(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    """One seed of each, with all the cores."""
    iterations = sizes.timed_iterations(setup)
    for name in NETWORKS:
        settings = short_run(sizes, 1, 3 * iterations, cpu=setup.cpu)
        yield isolated(partial(_ours, name, settings, setup.execution))
        if importlib.util.find_spec("stable_baselines3") and name != "built-in IMPALA":
            peer = partial(peer_run, settings, min(iterations, 3), setup.cores, int, network=name)
            yield isolated(peer)._replace(name=f"{name} in the peer")


def _ours(name: str, settings: Settings[str], execution: Execution) -> Result:
    method = settings.method.derive("own", network=lambda config, standard: NETWORKS[name])
    return whole_trainer(name, replace(settings, method=method), execution)
