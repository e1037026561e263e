"""What DDPG and double DQN share: networks with slowly following copies, and their optimisers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl_apdac.agents.optimizer import OptimizerConfig, adam
from jaxrl_apdac.base.config import CountFromZero, Fraction, NonNegative
from jaxrl_apdac.base.interface import Metrics, Transition, Tree
from jaxrl_apdac.networks.control import Actor

type Params = dict[str, Tree]
"""The weights of each network: the `actor`, and any `attention` or `critic`."""
type AttentionLoss = Callable[[Array], Array]
"""A loss on a batch of attention, which is added to the actor's or the Q-network's loss."""

_FROZEN_POLYAK = 0.95
"""A frozen policy's values stand still, so the critic's target can follow them this quickly."""


@dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(OptimizerConfig):
    """The settings that APRiL has for continuous and for discrete actions alike."""

    gamma: Fraction = 0.99
    """Discount of returns."""
    polyak: Fraction = 0.999
    """Share of the target networks that each update keeps."""
    warmup_steps: CountFromZero = 20_000
    """Every action is random, and nothing is learned, until this many steps have been played."""
    frozen_updates: CountFromZero = 0
    """Only critics learn in this many updates. The policy's rate then rises over as many more."""
    attention_learning_rate: NonNegative = 1e-4
    """Adam's step size for the attention over pixels."""
    attention_value_coef: NonNegative = 1.0
    """Weight of the actor's or Q-network's loss in the pixel attention's loss (nu)."""
    imitation_batch: CountFromZero = 0
    """Unless 0, the pixel agent ignores rewards and copies the state agent on so many rows."""


class LearnerState(struct.PyTreeNode):
    params: Params
    target: Params
    opt_state: dict[str, optax.OptState]

    def with_weights(self, weights: Params) -> Self:
        """Replace the networks that `weights` names, and their targets too."""
        target = self.target | jax.tree.map(jnp.copy, weights)
        return self.replace(params=self.params | weights, target=target)


@dataclass(frozen=True)
class Learner[State: LearnerState](ABC):
    """The state agent or the pixel agent, with the settings that train it."""

    name: str
    """Either `state` or `pixel`."""
    config: OffPolicyConfig
    given_optimizer: optax.GradientTransformation | None
    """A user's optimiser, which replaces Adam for every network."""
    policy: Actor

    @abstractmethod
    def learning_rate(self, network: str) -> float: ...

    @abstractmethod
    def view(self, obs: Tree) -> Array:
        """Return the part of the observations that the policy reads."""

    @abstractmethod
    def init(self, key: Array, obs: Tree, num_actions: int) -> State: ...

    @abstractmethod
    def gradients(
        self, state: State, batch: Transition, attention_loss: AttentionLoss | None
    ) -> tuple[Params, Metrics]:
        """Return each network's gradient, all at the weights from before the step."""

    def own_optimizer(self, network: str) -> optax.GradientTransformation:
        return adam(self.config, self.learning_rate(network))

    def polyak(self, network: str) -> float:
        return self.config.polyak

    def exploring_params(self, state: State) -> Params:
        return state.params

    @property
    def imitates(self) -> bool:
        """If so, its batches hold the outputs of the state agent's actor in place of actions."""
        return self.name == "pixel" and self.config.imitation_batch > 0

    @property
    def attention_value_coef(self) -> float:
        return self.config.attention_value_coef if self.name == "pixel" else 1.0

    def start(self, kind: type[State], params: Params, **fields: Tree) -> State:
        opt_state = {name: self._optimizer(name).init(tree) for name, tree in params.items()}
        # The targets are copies, because one buffer cannot be donated twice.
        return kind(params, jax.tree.map(jnp.copy, params), opt_state, **fields)

    def descend(
        self, state: State, grads: Params, rate_share: Array | float, thawed: Array | float
    ) -> State:
        """Take one step of every network's optimiser, and let the targets follow.

        `thawed` scales the steps of all networks but the critic.
        """
        params, target, opt_state = {}, {}, {}
        for name, gradient in grads.items():
            optimizer, before = self._optimizer(name), state.params[name]
            steps, opt_state[name] = optimizer.update(gradient, state.opt_state[name], before)
            share = rate_share if name == "critic" else rate_share * thawed
            params[name] = optax.apply_updates(before, optax.tree.scale(share, steps))
            pace: Array | float = 1 - self.polyak(name)
            if self.config.frozen_updates:
                pace = jnp.where(thawed > 0, pace, jnp.maximum(pace, 1 - _FROZEN_POLYAK))
            target[name] = optax.incremental_update(params[name], state.target[name], pace)
        return state.replace(params=params, target=target, opt_state=opt_state)

    def _optimizer(self, network: str) -> optax.GradientTransformation:
        return self.given_optimizer or self.own_optimizer(network)
