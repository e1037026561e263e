"""Networks with slowly following copies, as DDPG and DQN both train them."""

from collections.abc import Callable, Mapping
from typing import Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from jaxrl_apdac.interface import Tree

type Optimizers = Mapping[str, optax.GradientTransformation]
"""One for each network: `actor`, and any `attention` or `critic`."""
type Prior = Callable[[Array], Array]
"""A loss on a batch of attention, beside what the values say of it."""


class Trained(struct.PyTreeNode):
    params: dict[str, Tree]
    target: dict[str, Tree]
    opt_state: dict[str, optax.OptState]

    @classmethod
    def start(cls, params: dict[str, Tree], optimizers: Optimizers, **more: Tree) -> Self:
        opt_state = {name: optimizers[name].init(own) for name, own in params.items()}
        # One buffer cannot be donated twice.
        return cls(params, jax.tree.map(jnp.copy, params), opt_state, **more)

    def with_weights(self, weights: dict[str, Tree]) -> Self:
        """Replace the networks that `weights` names, and their targets too."""
        target = self.target | jax.tree.map(jnp.copy, weights)
        return self.replace(params=self.params | weights, target=target)

    def descend(
        self, grads: Tree, optimizers: Optimizers, polyak: float, rate_share: Array | float
    ) -> Self:
        params, opt_state = {}, {}
        for name, own in grads.items():
            before = self.params[name]
            steps, opt_state[name] = optimizers[name].update(own, self.opt_state[name], before)
            params[name] = optax.apply_updates(before, optax.tree.scale(rate_share, steps))
        target = optax.incremental_update(params, self.target, 1 - polyak)
        return self.replace(params=params, target=target, opt_state=opt_state)
