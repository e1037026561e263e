"""Play and export a saved policy: python play.py runs/bigfish/apdac/seed-000"""

import sys
from pathlib import Path

import jax
import numpy as np

from jaxrl_apdac import environments, load_policy

policy = load_policy(sys.argv[1])
games = environments.procgen("bigfish", 4, levels=range(200, 10_000))

now, key = games.reset(), jax.random.key(0)
returns, playing = np.zeros(4), np.ones(4, bool)
while playing.any():
    key, act_key = jax.random.split(key)
    now = games.step(policy(now.obs, act_key))
    returns += playing * now.reward
    playing &= ~(now.terminated | now.truncated)
print("Returns on unseen levels:", returns)

# This file holds the weights too, and needs only JAX to run.
Path("policy.jaxexport").write_bytes(policy.export().serialize())
exported = jax.export.deserialize(bytearray(Path("policy.jaxexport").read_bytes()))
print("The exported policy's actions:", exported.call(now.obs, key))
