"""Importing this registers `Forking-v0`, which forks as it resets, like ViZDoom."""

import subprocess
import time

import gymnasium
import scipy.linalg  # noqa: F401  # loads the BLAS that JAX uses
from threadpoolctl import threadpool_limits

from tests.envs.toys import Dots

threadpool_limits(2, "blas")  # as on any machine with several cores


class Forking(Dots):
    def reset(self, *, seed=None, options=None):
        for _ in range(3):
            time.sleep(0.02)
            subprocess.run(["true"], preexec_fn=lambda: None, check=True)  # fork, and not vfork
        return super().reset(seed=seed)


gymnasium.register("Forking-v0", Forking, max_episode_steps=8, kwargs={"shape": (64, 64, 1)})
