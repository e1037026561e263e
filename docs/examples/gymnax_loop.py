"""PPO with a network in Flax NNX, on gymnax's MinAtar Breakout, wholly under one jit.

gymnax 1.1 asks for an older JAX than it runs on. To keep yours, install it with
`pip install seaborn && pip install --no-deps gymnax`.
"""

import sys

import gymnax
import jax
import jax.numpy as jnp
from flax import nnx

from jaxrl_apdac import EnvSpec, PPOConfig, Rollout, from_nnx, ppo

NUM_ENVS, ROLLOUT_STEPS = 64, 32
game, rules = gymnax.make("Breakout-MinAtar")
SPEC = EnvSpec(jax.ShapeDtypeStruct((10, 10, 4), jnp.float32), game.num_actions)


class Network(nnx.Module):
    def __init__(self, num_actions: int, rngs: nnx.Rngs):
        self.conv = nnx.Conv(4, 16, (3, 3), padding="VALID", rngs=rngs)
        self.hidden = nnx.Linear(8 * 8 * 16, 128, rngs=rngs)
        self.policy = nnx.Linear(128, num_actions, rngs=rngs)
        self.value = nnx.Linear(128, 1, rngs=rngs)

    def __call__(self, grids):
        x = nnx.relu(self.conv(grids)).reshape(grids.shape[0], -1)
        x = nnx.relu(self.hidden(x))
        return self.policy(x), self.value(x)


config = PPOConfig(num_envs=NUM_ENVS, minibatches=8, learning_rate=2e-3, gamma=0.99)
agent = ppo(config, from_nnx(Network, SPEC.num_actions), SPEC)


def play(carry, key):
    state, games, obs = carry
    act_key, step_key = jax.random.split(key)
    action, extras = agent.act(state, obs, act_key, explore=True)
    # gymnax resets a game in the step that ends it, which is what the agent expects.
    step = jax.vmap(game.step, (0, 0, 0, None))
    next_obs, games, *outcome, _ = step(jax.random.split(step_key, NUM_ENVS), games, action, rules)
    return (state, games, next_obs), (obs, action, *outcome, extras)


def iterate(carry, key):
    play_key, observe_key, update_key = jax.random.split(key, 3)
    (state, games, obs), steps = jax.lax.scan(
        play, carry, jax.random.split(play_key, ROLLOUT_STEPS)
    )
    rollout = Rollout(*steps, last_obs=obs)
    state, _ = agent.update(agent.observe(state, rollout, observe_key), rollout, update_key)
    episodes = (rollout.terminated | rollout.truncated).sum()
    return (state, games, obs), (rollout.reward.sum(), episodes)


def learn(key, iterations):
    """The rewards and the finished episodes of each iteration."""
    init_key, games_key, key = jax.random.split(key, 3)
    obs, games = jax.vmap(game.reset, (0, None))(jax.random.split(games_key, NUM_ENVS), rules)
    start = agent.init(init_key), games, obs
    return jax.lax.scan(iterate, start, jax.random.split(key, iterations))[1]


if __name__ == "__main__":
    iterations = int(sys.argv[1]) if sys.argv[1:] else 200
    rewards, episodes = jax.jit(learn, static_argnums=1)(jax.random.key(0), iterations)
    first, last = rewards[0] / episodes[0], rewards[-10:].sum() / episodes[-10:].sum()
    print(f"Reward for each finished episode: {first:.1f} at first, and {last:.1f} at last")
