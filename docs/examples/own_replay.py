"""APRiL in a loop of your own, with the library's replay and one of its control tasks."""

import jax
import numpy as np

import jaxrl_apdac as rl
from jaxrl_apdac import environments

games = environments.control("navworld", 4, image_size=16)
networks = rl.AprilNetworks(
    pixel_actor=rl.PixelActor(2, layers=[(8, 4, 2)]),
    pixel_attention=rl.PixelAttention(layers=[(8, 3, 1)]),
    state_actor=rl.StateActor(2),
)
config = rl.AprilConfig(value_range=games.value_range, warmup_steps=0)
agent = rl.april(config, networks, games.spec, games.object_matrix)
action = jax.ShapeDtypeStruct((2,), np.float32)
replay = rl.Replay(obs=games.spec.obs, action=action, num_envs=4, length=100)
act = jax.jit(agent.act, static_argnames="explore")
add = jax.jit(replay.add, donate_argnums=0)


@jax.jit
def learn(state, held, steps, last_obs, key):
    keys = jax.random.split(key, 3)
    rollout = rl.Rollout(*jax.tree.map(lambda *rows: jax.numpy.stack(rows), *steps), last_obs)
    state = agent.observe(state, rollout, keys[0])
    return agent.update(state, replay.sample(held, keys[1], 16), keys[2])


key, now = jax.random.key(0), games.reset()
state, held = jax.jit(agent.init)(key), replay.begin(replay.init(), now.obs)
for _iteration in range(3):
    steps = []
    for _step in range(6):
        key, act_key = jax.random.split(key)
        obs = now.obs
        action, extras = act(state, obs, act_key, explore=True)
        now = games.step(action)
        held = add(held, action, now)
        steps.append((obs, action, now.reward, now.terminated, now.truncated, extras))
    key, learn_key = jax.random.split(key)
    state, metrics = learn(state, held, steps, now.obs, learn_key)
