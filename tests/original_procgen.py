# /// script
# requires-python = "==3.10.*"
# dependencies = ["procgen==0.10.7", "numpy<2"]
# ///
"""Plays the original Procgen on behalf of `check_pixels.py`, which runs under a newer Python.

Requests and answers are pickled to the standard streams. A dictionary of the game's options begins
an episode, and an integer is an action. Each answer is (frame's bytes, reward, whether it ended).
"""

import pickle
import sys

import numpy as np
from procgen import ProcgenGym3Env

while sys.stdin.buffer.peek(1):
    request = pickle.load(sys.stdin.buffer)
    if isinstance(request, dict):
        env = ProcgenGym3Env(1, num_threads=0, **request)
    else:
        env.act(np.array([request]))
    reward, obs, first = env.observe()
    pickle.dump((obs["rgb"].tobytes(), float(reward[0]), bool(first[0])), sys.stdout.buffer)
    sys.stdout.buffer.flush()
