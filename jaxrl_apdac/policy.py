"""Rebuilding a trained policy from its file."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxrl_apdac.interface import InputError, Tree
from jaxrl_apdac.networks.control import (
    Actor,
    Layer,
    PixelActor,
    PixelAttention,
    StateActor,
    StateAttention,
    normalize_state,
)
from jaxrl_apdac.networks.dueling import DuelingNetwork, Greedy
from jaxrl_apdac.networks.impala import ActorCritic
from jaxrl_apdac.networks.layers import Kernels
from jaxrl_apdac.ops.moments import Moments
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


@dataclass(frozen=True)
class AprilNetwork:
    """APRiL's `pixel` actor, its `state` actor or both, from the `network` entry of a run."""

    actors: dict[str, Actor]
    inputs: dict[str, jax.ShapeDtypeStruct]

    @staticmethod
    def build(
        description: Record, dtype: DTypeLike = jnp.float32, kernels: Kernels | None = None
    ) -> "AprilNetwork":
        build = _dueling if description["kind"] == "dueling" else _control
        return build(description, dtype, kernels or Kernels.for_this_device())

    @property
    def deployed(self) -> str:
        return "pixel" if "pixel" in self.actors else "state"

    @property
    def _has_moments(self) -> bool:
        """Atari's state agent sees frames, which are not normalised."""
        return "state" in self.inputs and self.inputs["state"].ndim == 1

    @cached_property
    def shapes(self) -> Tree:
        def init() -> Tree:
            blank = {name: jnp.zeros((1, *x.shape), x.dtype) for name, x in self.inputs.items()}
            weights = {k: self.actors[k].init(jax.random.key(0), x) for k, x in blank.items()}
            if self._has_moments:
                weights["moments"] = Moments.start(*self.inputs["state"].shape)
            return weights

        return jax.eval_shape(init)

    def weights(self, named: Named) -> Tree:
        return from_named(self.shapes, named)

    def act_as(self, agent: str, weights: Tree, inputs: Array) -> Array:
        """Noise-free actions, from frames or from raw states."""
        if agent == "state" and self._has_moments:
            inputs = normalize_state(weights["moments"], inputs)
        return self.actors[agent].act(weights[agent], inputs)

    def act(self, weights: Tree, inputs: Array, key: Array | None = None) -> Array:
        return self.act_as(self.deployed, weights, inputs)


def _control(description: Record, dtype: DTypeLike, kernels: Kernels) -> AprilNetwork:
    actors, inputs, num_actions = {}, {}, description["num_actions"]
    if state := description.get("state"):
        hidden = tuple(state["hidden"])
        actor = StateActor(num_actions, hidden, state["scale_attention"])
        actors["state"] = Actor(actor, StateAttention(hidden))
        inputs["state"] = jax.ShapeDtypeStruct(state["shape"], jnp.float32)
    if pixel := description.get("pixel"):
        layers, hidden = _layers(pixel["layers"]), tuple(pixel["hidden"])
        module = PixelActor(layers, pixel["centre"], dtype, kernels, num_actions, hidden)
        actors["pixel"] = Actor(module, _attention(pixel, dtype, kernels))
        inputs["pixel"] = jax.ShapeDtypeStruct(pixel["shape"], jnp.uint8)
    return AprilNetwork(actors, inputs)


def _dueling(description: Record, dtype: DTypeLike, kernels: Kernels) -> AprilNetwork:
    layers, hidden = _layers(description["layers"]), tuple(description["hidden"])
    module = DuelingNetwork(description["num_actions"], layers, hidden, dtype, kernels)
    actor = Greedy(module, _attention(description, dtype, kernels))
    frames, agents = jax.ShapeDtypeStruct(description["shape"], jnp.uint8), description["agents"]
    return AprilNetwork(dict.fromkeys(agents, actor), dict.fromkeys(agents, frames))


def _attention(pixel: Record, dtype: DTypeLike, kernels: Kernels) -> PixelAttention | None:
    if not pixel["attention"]:
        return None
    layers, centre = _layers(pixel["attention"]), pixel.get("centre", False)
    return PixelAttention(layers, centre, dtype, kernels, pixel["local_norm"])


def _layers(rows: list[list[int]]) -> tuple[Layer, ...]:
    return tuple(Layer(*row) for row in rows)


class Policy:
    """A trained policy, from `load_policy`. It works under `jit` and `vmap`."""

    def __init__(self, weights: Named, header: Record) -> None:
        network: PolicyNetwork | AprilNetwork
        if header["network"]["kind"] in ("control", "dueling"):
            network = AprilNetwork.build(header["network"])
            self._input, self._samples = network.inputs[network.deployed], False
        else:
            network = PolicyNetwork.build(header["network"])
            self._input, self._samples = jax.ShapeDtypeStruct(network.frame_shape, jnp.uint8), True
        self._weights = jax.device_put(network.weights(weights))
        self._act = jax.jit(network.act)

    def __call__(self, frames: ArrayLike, key: Array | None = None) -> Array:
        """One action for each frame of a uint8 batch.

        Procgen's policies sample as in training, and need a `key`. APRiL's are noise-free, and
        that of `--algo state` takes float32 states in place of frames.
        """
        batch, expected = jnp.asarray(frames), self._input
        if batch.shape[1:] != expected.shape or batch.dtype != expected.dtype:
            raise InputError(
                f"{'frames' if expected.ndim == 3 else 'states'} must be {expected.dtype} of shape "
                f"(batch, {', '.join(map(str, expected.shape))}), "
                f"got {batch.dtype} of shape {batch.shape}"
            )
        if self._samples and key is None:
            raise InputError("this policy samples its actions, so it needs a key")
        actions: Array = self._act(self._weights, batch, key)
        return actions


def load_policy(path: str | PathLike[str]) -> Policy:
    """Load a `policy.safetensors`, or the one in a seed's folder."""
    file = Path(path)
    return Policy(*read_policy(file / POLICY if file.is_dir() else file))
