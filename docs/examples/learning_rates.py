"""A sweep of learning rates under one vmap, with a network and an optimiser of your own."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from own_loop import NUM_ENVS, SPEC, learn

from jaxrl_apdac import PPOConfig, ppo


class Small(nn.Module):
    @nn.compact
    def __call__(self, frames):
        x = nn.relu(nn.Dense(64)(frames.reshape(frames.shape[0], -1) / 255))
        return nn.Dense(SPEC.num_actions)(x), nn.Dense(1)(x)


def final_score(rate, key):
    # An agent is only functions, so it can be built from a traced value.
    config = PPOConfig(num_envs=NUM_ENVS, minibatches=4, gamma=0.9)
    agent = ppo(config, Small(), SPEC, optimizer=optax.adamw(rate))
    return learn(agent, key, 100)["caught"][-10:].mean()


if __name__ == "__main__":
    rates = jnp.array([1e-6, 1e-4, 3e-3])
    scores = jax.jit(jax.vmap(final_score, (0, None)))(rates, jax.random.key(0))
    for rate, score in zip(rates, scores, strict=True):
        print(f"learning rate {rate:.0e}: caught {score:.0%}")
