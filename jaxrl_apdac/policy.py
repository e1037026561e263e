"""Rebuilding a trained policy from its file."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_apdac.interface import InputError, Tree
from jaxrl_apdac.networks.impala import ActorCritic
from jaxrl_apdac.ops.trees import Named, from_named
from jaxrl_apdac.runs.policy_file import read_policy
from jaxrl_apdac.runs.records import POLICY, Record


@dataclass(frozen=True)
class PolicyNetwork:
    """A network with the frames that it takes, as the `network` entry of a run describes it."""

    module: ActorCritic
    frame_shape: tuple[int, ...]

    @staticmethod
    def build(description: Record, **tuning: Any) -> "PolicyNetwork":
        if description["kind"] != "impala":
            raise InputError(f"unknown network {description['kind']!r}. Upgrade jaxrl_apdac.")
        module = ActorCritic(**description["options"], **tuning)
        return PolicyNetwork(module, tuple(description["frame_shape"]))

    @cached_property
    def shapes(self) -> Tree:
        frames = jax.ShapeDtypeStruct((1, *self.frame_shape), jnp.uint8)
        return jax.eval_shape(self.module.init, jax.random.key(0), frames)["params"]

    def weights(self, named: Named) -> Tree:
        return from_named(self.shapes, named)

    def act(self, weights: Tree, frames: Array, key: Array) -> Array:
        logits, *_ = self.module.apply({"params": weights}, frames)
        return jax.random.categorical(key, jnp.asarray(logits)).astype(jnp.int32)


class Policy:
    """A trained policy, from `load_policy`. It works under `jit` and `vmap`."""

    def __init__(self, weights: Named, header: Record) -> None:
        self._network = PolicyNetwork.build(header["network"])
        self._weights = jax.device_put(self._network.weights(weights))
        self._act = jax.jit(self._network.act)

    def __call__(self, frames: ArrayLike, key: Array) -> Array:
        """One action for each frame of a uint8 batch, sampled as in training."""
        batch, expected = jnp.asarray(frames), self._network.frame_shape
        if batch.shape[1:] != expected or batch.dtype != jnp.uint8:
            raise InputError(
                f"frames must be uint8 of shape (batch, {', '.join(map(str, expected))}), "
                f"got {batch.dtype} of shape {batch.shape}"
            )
        actions: Array = self._act(self._weights, batch, key)
        return actions


def load_policy(path: str | PathLike[str]) -> Policy:
    """Load a `policy.safetensors`, or the one in a seed's folder."""
    file = Path(path)
    return Policy(*read_policy(file / POLICY if file.is_dir() else file))
