"""APDAC inside your own jit(vmap(scan)), on an environment written in JAX.

On a CPU, compiling it takes about two minutes.
"""

import jax
import jax.numpy as jnp

from jaxrl_apdac import ActorCritic, Agent, EnvSpec, PPOConfig, Rollout, ppo

SIDE, NUM_ENVS, ROLLOUT_STEPS = 5, 16, 8
SPEC = EnvSpec(obs=jax.ShapeDtypeStruct((2 * SIDE, 2 * SIDE, 1), jnp.uint8), num_actions=3)


def reset(key):
    """Catch: a ball falls, and a paddle moves left, stays or moves right."""
    return {"row": 0, "ball": jax.random.randint(key, (), 0, SIDE), "paddle": SIDE // 2}


def step(game, action, key):
    game = game | {
        "row": game["row"] + 1,
        "paddle": jnp.clip(game["paddle"] + action - 1, 0, SIDE - 1),
    }
    done = game["row"] == SIDE - 1
    reward = jnp.float32(done & (game["ball"] == game["paddle"]))
    # Reset is same-step: after the last reward, the agent already sees the next episode.
    return jax.tree.map(lambda new, old: jnp.where(done, new, old), reset(key), game), reward, done


def draw(game):
    cells = jnp.zeros((SIDE, SIDE, 1), jnp.uint8)
    cells = cells.at[game["row"], game["ball"]].set(255).at[-1, game["paddle"]].set(255)
    return cells.repeat(2, 0).repeat(2, 1)


def learn(agent: Agent, key, iterations):
    """One seed's metrics, with a row for each iteration."""

    def play(carry, key):
        state, games = carry
        act_key, step_key = jax.random.split(key)
        obs = jax.vmap(draw)(games)
        action, extras = agent.act(state, obs, act_key, explore=True)
        games, reward, done = jax.vmap(step)(games, action, jax.random.split(step_key, NUM_ENVS))
        return (state, games), (obs, action, reward, done, jnp.zeros_like(done), extras)

    def iterate(carry, key):
        play_key, observe_key, update_key = jax.random.split(key, 3)
        (state, games), steps = jax.lax.scan(play, carry, jax.random.split(play_key, ROLLOUT_STEPS))
        rollout = Rollout(*steps, last_obs=jax.vmap(draw)(games))
        state = agent.observe(state, rollout, observe_key)
        state, metrics = agent.update(state, rollout, update_key)
        return (state, games), metrics | {"caught": rollout.reward.sum() / rollout.terminated.sum()}

    init_key, games_key, key = jax.random.split(key, 3)
    start = agent.init(init_key), jax.vmap(reset)(jax.random.split(games_key, NUM_ENVS))
    return jax.lax.scan(iterate, start, jax.random.split(key, iterations))[1]


if __name__ == "__main__":
    config = PPOConfig(num_envs=NUM_ENVS, minibatches=4, learning_rate=1e-3, gamma=0.9)
    apdac = ppo(config, ActorCritic(SPEC.num_actions, width=0.5, embedding=64), SPEC)
    seeds = jax.random.split(jax.random.key(0), 2)
    caught = jax.jit(jax.vmap(lambda key: learn(apdac, key, 100)))(seeds)["caught"]
    print("Caught at first:", caught[:, :5].mean(1), "and at last:", caught[:, -5:].mean(1))
