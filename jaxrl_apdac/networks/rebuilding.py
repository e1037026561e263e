"""A run's networks, ready to act with the weights of its policy file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxrl_apdac.base.config import Values, config_from
from jaxrl_apdac.base.interface import Agent, EnvSpec, InputError, Prediction, Tree
from jaxrl_apdac.base.method import Method, built_in_ancestor
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.networks.control import Actor, joined, normalize_state
from jaxrl_apdac.networks.descriptions import (
    Change,
    Description,
    describe,
    make_modules,
    same_networks,
    standard_of,
)
from jaxrl_apdac.networks.dueling import Greedy
from jaxrl_apdac.networks.own_act import OwnAct, act_alike
from jaxrl_apdac.networks.running import Model
from jaxrl_apdac.ops.returns import Moments
from jaxrl_apdac.ops.trees import Named, from_named


@dataclass(frozen=True)
class PolicyNetwork:
    """A network with the frames that it takes, as the `network` entry of a run describes it."""

    module: nn.Module
    frame_shape: tuple[int, ...]
    description: Description
    own_act: OwnAct | None = None

    @property
    def input(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.frame_shape, jnp.uint8)

    @cached_property
    def model(self) -> Model:
        return Model(self.module, self.input)

    @cached_property
    def shapes(self) -> Tree:
        if self.own_act:
            return self.own_act.shapes
        return jax.eval_shape(self.model.init, jax.random.key(0))

    @property
    def _one_frame(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((1, *self.frame_shape), jnp.uint8)

    def policy_of(self, state: Tree) -> Tree:
        """Pick from an agent's state what a policy file holds."""
        if self.own_act:
            return self.own_act.policy_of(state)
        return {name: state.params[name] for name in self.shapes}

    def acting_as(self, method: Method, config: object) -> "PolicyNetwork":
        """This network as the agent of a user's method plays it."""
        if method.agent is built_in_ancestor(method).agent:
            return self
        logits = jax.eval_shape(self.predict, self.shapes, self._one_frame).logits
        spec = EnvSpec(self.input, logits.shape[-1])
        return with_own_act(
            self,
            method,
            lambda method: method.agent(config, self.module, spec),
            self.policy_of,
            self._one_frame,
        )

    def weights(self, named: Named) -> Tree:
        return from_named(self.shapes, named)

    @property
    def carry_size(self) -> int:
        return self.model.carry_size

    def act(self, weights: Tree, frames: Array, key: Array) -> Array:
        return self.step(weights, frames, key)[0]

    def step(
        self, weights: Tree, frames: Array, key: Array | None, carry: Array | None = None
    ) -> tuple[Array, Any]:
        """Actions and any next carry. Without a key, each action is the likeliest."""
        if self.own_act:
            if key is None:
                raise InputError(
                    "this policy's method acts in its own way, so it has no greedy form"
                )
            return self.own_act.step(weights, frames, key, carry)
        (logits, *_), carry = self.model.act(weights, frames, carry)
        actions = logits.argmax(-1) if key is None else jax.random.categorical(key, logits)
        return actions.astype(jnp.int32), carry

    def predict(self, weights: Tree, frames: Array, carry: Array | None = None) -> Prediction:
        return self.model.act(weights, frames, carry)[0]

    def attention(self, weights: Tree, frames: Array, carry: Array | None = None) -> Tree:
        if not (gates := self.model.run(weights, frames, carry, probing=True).gates):
            raise InputError(
                "this policy's network has no attention gates. A block of your own can show its "
                'gate by calling self.sow("intermediates", "gate", gate).'
            )
        return gates


@dataclass(frozen=True)
class AprilActors:
    """APRiL's `pixel` actor, its `state` actor or both, from the `network` entry of a run."""

    actors: dict[str, Actor]
    inputs: dict[str, jax.ShapeDtypeStruct]
    description: Description
    modules: Any
    """The `AprilNetworks` or `AtariNetworks` that the actors are made of."""
    own_act: OwnAct | None = None
    """It takes whole observations, so a family's evaluation calls it for the deployed agent."""
    carry_size = 0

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
        if self.own_act:
            return self.own_act.shapes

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
        return self.actors[agent].act(weights[agent], self._normalized(agent, weights, inputs))

    def act(self, weights: Tree, inputs: Array, key: Array | None = None) -> Array:
        if self.description.get("own_act"):
            raise InputError(
                "this policy's method acts in its own way, on a task's whole observations. Play it "
                "with jaxrl_apdac.evaluate."
            )
        return self.act_as(self.deployed, weights, inputs)

    def step(self, weights: Tree, inputs: Array, key: object, carry: None) -> tuple[Array, None]:
        return self.act(weights, inputs), None

    def predict(self, weights: Tree, frames: Array, carry: None = None) -> Prediction:
        """A Q-network's values stand in for logits, and the largest of them is the value."""
        actor, params = self.actors[self.deployed], weights[self.deployed]
        if not isinstance(actor, Greedy):
            raise InputError(
                "this policy has continuous actions, and its critic is not saved, so it has no "
                "logits or value. Call the policy itself for its actions."
            )
        values = actor.attended_output(params, frames)
        return Prediction(values, values.max(-1), values[:, :0])

    def attention(self, weights: Tree, inputs: Array, carry: None = None) -> Array:
        agent = self.deployed
        mask = self.actors[agent].attend(weights[agent], self._normalized(agent, weights, inputs))
        if mask is None:
            raise InputError("this policy has no attention: its actor sees the whole frame")
        return joined(mask)

    def _normalized(self, agent: str, weights: Tree, inputs: Array) -> Array:
        if agent == "state" and self._has_moments:
            return normalize_state(weights["moments"], inputs)
        return inputs


def build_network(
    standard: Description, change: Change, dtype: DTypeLike, kernels: Kernels
) -> PolicyNetwork | AprilActors:
    """The networks of a run that is about to train."""
    modules = make_modules(standard, change, dtype, kernels)
    return _assemble(modules, standard, describe(standard, change))


def with_own_act[Network: (PolicyNetwork, AprilActors)](
    network: Network,
    method: Method,
    make_agent: Callable[[Method], Agent[Any, Any]],
    policy_of: Callable[[Tree], Tree],
    obs: Tree,
) -> Network:
    """Give the network the method's `own_act`, unless that is the same as the built-in method's.

    `obs` has the shapes of a batch of one observation, as evaluation passes it.
    """
    if method.agent is (ancestor := built_in_ancestor(method)).agent:
        return network
    if act_alike(agent := make_agent(method), partial(make_agent, ancestor), obs):
        return network
    description = network.description | {"own_act": True}
    return replace(network, description=description, own_act=OwnAct(agent, policy_of, obs))


def needs_method(description: Description) -> bool:
    """Whether a stored policy can be played only with the user's code."""
    return description["kind"] == "own" or bool(description.get("own_act"))


def rebuild(
    description: Description,
    change: Change | None = None,
    dtype: DTypeLike = jnp.float32,
    kernels: Kernels | None = None,
) -> PolicyNetwork | AprilActors:
    """The networks of a stored run. `change` is used only if they are not the standard ones."""
    is_users, standard = description["kind"] == "own", standard_of(description)
    if is_users and change is None:
        raise InputError(
            f"this policy was trained with a network of your own, {description['class']}. Name "
            "its method with --algo FILE.py:NAME, or use load_policy(path, method=...) or "
            "load_policy(path, network=...)."
        )
    modules = make_modules(standard, change if is_users else None, dtype, kernels)
    return _assemble(modules, standard, description)


def change_by(method: Method, settings: Values, description: Description) -> Change:
    """How a method makes a stored run's networks. It is refused if it now makes others."""
    change = partial(method.network, config_from(method.config, settings))
    standard = description.get("standard")
    if standard and not same_networks(description, describe(standard, change)):
        raise InputError(
            f"the network that {method.name} makes now is not the one that this policy was "
            "trained with. Go back to the code that trained it."
        )
    return change


def _assemble(
    modules: Any, standard: Description, description: Description
) -> PolicyNetwork | AprilActors:
    actors: dict[str, Actor] = {}
    inputs = {}
    if standard["kind"] == "dueling":
        options = standard["centre"], standard["mask_channel"]
        policy = Greedy(modules.q_network, modules.attention, *options)
        actors = dict.fromkeys(standard["agents"], policy)
        inputs = dict.fromkeys(actors, jax.ShapeDtypeStruct(standard["shape"], jnp.uint8))
    elif standard["kind"] == "control":
        if state := standard.get("state"):
            actors["state"] = Actor(modules.state_actor, modules.state_attention)
            inputs["state"] = jax.ShapeDtypeStruct(state["shape"], jnp.float32)
        if pixel := standard.get("pixel"):
            actors["pixel"] = Actor(modules.pixel_actor, modules.pixel_attention)
            inputs["pixel"] = jax.ShapeDtypeStruct(pixel["shape"], jnp.uint8)
    else:
        return PolicyNetwork(modules, tuple(standard["frame_shape"]), description)
    return AprilActors(actors, inputs, description, modules)
