"""APRiL for discrete actions: two double DQNs that share experience and attention.

Observations are dictionaries of uint8 frame stacks. The pixel agent sees `image`. The state agent
sees `clean`, or `image` too where nothing is randomised. `foreground` is 255 on the sprites.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_apdac.agents.double_q import DDQN, DDQNConfig
from jaxrl_apdac.agents.off_policy import AttentionLoss
from jaxrl_apdac.agents.pair import Batches, Pair, PairState, Teaching, check_teaching
from jaxrl_apdac.base.interface import Agent, EnvSpec, InputError, Metrics, Tree
from jaxrl_apdac.networks.dueling import Greedy
from jaxrl_apdac.ops.attention import mask_loss
from jaxrl_apdac.ops.exploration import epsilon_greedy
from jaxrl_apdac.ops.images import median_colour


def ddqn(
    config: DDQNConfig,
    network: nn.Module,
    spec: EnvSpec,
    *,
    attention: nn.Module | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Agent[PairState, Batches]:
    """Make a double DQN for uint8 images, which may also be the `image` of a dictionary.

    `network` maps images scaled to [0, 1] to each action's value. An `attention` maps the uint8
    images to a mask for them, and learns from the same loss. An `optimizer` replaces Adam.
    """
    policy = Greedy(network, attention, config.centre_images, config.mask_channel)
    learner = DDQN("pixel", config, optimizer, policy, spec.num_actions)
    return _DDQNPair(config, {"pixel": learner}, spec, None).agent()


def april_ddqn(
    config: DDQNConfig,
    network: nn.Module,
    attention: nn.Module,
    spec: EnvSpec,
    *,
    teacher: Teaching = "attention",
    optimizer: optax.GradientTransformation | None = None,
) -> Agent[PairState, Batches]:
    """Make two `ddqn` agents, on `clean` and on `image`. The second's mask has a `teacher`."""
    check_teaching(teacher)
    needed = {"image", "foreground"} if teacher == "foreground" else {"image"}
    if not isinstance(spec.obs, Mapping) or not spec.obs.keys() >= needed:
        raise InputError(f"spec.obs must hold {' and '.join(sorted(needed))}, got {spec.obs}")
    policy = Greedy(network, attention, config.centre_images, config.mask_channel)
    learners = {
        name: DDQN(name, config, optimizer, policy, spec.num_actions) for name in ("state", "pixel")
    }
    return _DDQNPair(config, learners, spec, teacher).agent()


@dataclass(frozen=True)
class _DDQNPair(Pair):
    config: DDQNConfig
    teacher: Teaching

    @property
    def fading_steps(self) -> int:
        return self.config.epsilon_steps

    def randomise(self, actions: Array, warmup_left: Array, key: Array) -> Array:
        steps_left, final = self.fading_steps + jnp.minimum(warmup_left, 0), self.config.epsilon
        fading = final + (1 - final) * jnp.maximum(steps_left, 0) / max(self.fading_steps, 1)
        epsilon = jnp.where(warmup_left > 0, 1.0, fading)
        return epsilon_greedy(key, actions, self.spec.num_actions, epsilon)

    def attention_loss(
        self, name: str, state: PairState, obs: Tree
    ) -> tuple[AttentionLoss | None, Metrics]:
        if name == "state":
            return partial(self._state_attention_cost, self.learners[name].view(obs)), {}
        if self.teacher is None:
            return None, {}
        if self.teacher == "foreground":
            # One mask covers a whole stack, so a sprite in any of its frames counts.
            target = obs["foreground"].max(-1) / jnp.float32(255)
        else:
            learner = self.learners["state"]
            target = learner.policy.attend(state.learners["state"].params, learner.view(obs))
        return partial(mask_loss, target=target), {}

    def _state_attention_cost(self, frames: Array, attention: Array) -> Array:
        """Behind a layer norm, the Q-network hardly objects when the whole mask darkens.

        So the cost of sparsity alone dims the sprites too, until the network's biases drown them.
        """
        is_sprite = (frames != median_colour(frames)).any(-1)
        hidden = jnp.mean(is_sprite * (1 - attention))
        return self.config.sparsity_coef * attention.mean() + self.config.sprite_coef * hidden
