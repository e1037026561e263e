"""Networks from the `network` entry of a run, which is all that a policy file says of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxrl_apdac.interface import InputError, Tree
from jaxrl_apdac.kernels.choices import Kernels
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
from jaxrl_apdac.ops.moments import Moments
from jaxrl_apdac.ops.trees import Named, from_named

type Description = dict[str, Any]


@dataclass(frozen=True)
class PolicyNetwork:
    """A network with the frames that it takes, as the `network` entry of a run describes it."""

    module: nn.Module
    frame_shape: tuple[int, ...]

    @staticmethod
    def build(
        description: Description, own: nn.Module | None = None, **execution: Any
    ) -> "PolicyNetwork":
        if description["kind"] not in ("impala", "own"):
            raise InputError(f"unknown network {description['kind']!r}. Upgrade jaxrl_apdac.")
        if description["kind"] == "own" and own is None:
            raise InputError(
                f"this policy was trained with a network of your own, {description['class']}. "
                "Load it with load_policy(path, network=...)."
            )
        module = own or ActorCritic(**description["options"], **execution)
        return PolicyNetwork(module, tuple(description["frame_shape"]))

    @property
    def description(self) -> Description:
        module, frames = self.module, {"frame_shape": list(self.frame_shape)}
        if type(module) is not ActorCritic or not isinstance(module.attention, bool):
            return {"kind": "own", "class": type(module).__name__, **frames}
        names = ("shared_stages", "width", "pooling", "embedding", "attention", "num_actions")
        return {"kind": "impala", **frames, "options": {k: getattr(module, k) for k in names}}

    @property
    def input(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.frame_shape, jnp.uint8)

    @cached_property
    def shapes(self) -> Tree:
        frames = jax.ShapeDtypeStruct((1, *self.frame_shape), jnp.uint8)
        return jax.eval_shape(self.module.init, jax.random.key(0), frames)["params"]

    def weights(self, named: Named) -> Tree:
        return from_named(self.shapes, named)

    def act(self, weights: Tree, frames: Array, key: Array) -> Array:
        logits, *_ = self.module.apply({"params": weights}, frames)
        return jax.random.categorical(key, jnp.asarray(logits, jnp.float32)).astype(jnp.int32)


@dataclass(frozen=True)
class AprilActors:
    """APRiL's `pixel` actor, its `state` actor or both, from the `network` entry of a run."""

    actors: dict[str, Actor]
    inputs: dict[str, jax.ShapeDtypeStruct]
    description: Description

    @staticmethod
    def build(
        description: Description, dtype: DTypeLike = jnp.float32, kernels: Kernels | None = None
    ) -> "AprilActors":
        build = _dueling if description["kind"] == "dueling" else _control
        return build(description, dtype, kernels or Kernels.for_this_device())

    @property
    def deployed(self) -> str:
        return "pixel" if "pixel" in self.actors else "state"

    @property
    def input(self) -> jax.ShapeDtypeStruct:
        return self.inputs[self.deployed]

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


def rebuild(
    description: Description,
    module: nn.Module | None = None,
    dtype: DTypeLike = jnp.float32,
    kernels: Kernels | None = None,
) -> PolicyNetwork | AprilActors:
    if description["kind"] in ("control", "dueling"):
        return AprilActors.build(description, dtype, kernels)
    return PolicyNetwork.build(description, module, dtype=dtype, kernels=kernels)


def _control(description: Description, dtype: DTypeLike, kernels: Kernels) -> AprilActors:
    actors, inputs, num_actions = {}, {}, description["num_actions"]
    if state := description.get("state"):
        hidden = tuple(state["hidden"])
        actor = StateActor(num_actions, hidden, state["scale_attention"])
        actors["state"] = Actor(actor, StateAttention(hidden))
        inputs["state"] = jax.ShapeDtypeStruct(state["shape"], jnp.float32)
    if pixel := description.get("pixel"):
        layers, hidden = _layers(pixel["layers"]), tuple(pixel["hidden"])
        module = PixelActor(num_actions, layers, hidden, pixel["centre"], dtype, kernels)
        actors["pixel"] = Actor(module, _attention(pixel, dtype, kernels))
        inputs["pixel"] = jax.ShapeDtypeStruct(pixel["shape"], jnp.uint8)
    return AprilActors(actors, inputs, description)


def _dueling(description: Description, dtype: DTypeLike, kernels: Kernels) -> AprilActors:
    layers, hidden = _layers(description["layers"]), tuple(description["hidden"])
    module = DuelingNetwork(description["num_actions"], layers, hidden, dtype, kernels)
    actor = Greedy(module, _attention(description, dtype, kernels))
    frames, agents = jax.ShapeDtypeStruct(description["shape"], jnp.uint8), description["agents"]
    return AprilActors(dict.fromkeys(agents, actor), dict.fromkeys(agents, frames), description)


def _attention(pixel: Description, dtype: DTypeLike, kernels: Kernels) -> PixelAttention | None:
    if not pixel["attention"]:
        return None
    layers, centre = _layers(pixel["attention"]), pixel.get("centre", False)
    return PixelAttention(layers, centre, pixel["local_norm"], dtype, kernels)


def _layers(rows: list[list[int]]) -> tuple[Layer, ...]:
    return tuple(Layer(*row) for row in rows)
