"""Measures what EnvPool's pixels do to a Procgen policy's score.

    uv run python -m tests.check_pixels POLICY [--episodes N] [--python PYTHON_3_10]

The policy plays the first levels after its training levels, once on EnvPool and once on the
original `procgen` package. Both episodes of a level sample their actions with the same keys.
"""

import argparse
import pickle
import subprocess
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from jaxrl_apdac import load_policy
from jaxrl_apdac.base.config import config_from
from jaxrl_apdac.envs.procgen import SPEC, Procgen
from jaxrl_apdac.families.ppo.settings import LevelConfig
from jaxrl_apdac.policies import pretrained
from jaxrl_apdac.runs.policy_file import read_header


class OnEnvPool:
    def begin(self, levels):
        self.env = Procgen(levels, np.zeros(1, np.int32))
        return self.env.reset().obs

    def step(self, action):
        step = self.env.step(np.array([action], np.int32))
        return step.obs, float(step.reward[0]), step.terminated[0] or step.truncated[0]


class OnOriginal:
    def __init__(self, process):
        self.process = process

    def begin(self, levels):
        game = {"env_name": levels.game, "distribution_mode": levels.difficulty}
        level = {"start_level": levels.numbers.start, "num_levels": 1}
        return self.step(game | level | levels.switches)[0]

    def step(self, request):
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        frame, reward, ended = pickle.load(self.process.stdout)
        return np.frombuffer(frame, np.uint8).reshape(1, *SPEC.obs.shape), reward, ended


def episode_return(policy, game, levels):
    frame, key = game.begin(levels), jax.random.key(levels.numbers.start)
    total, ended, stack = 0.0, False, [frame] * (policy.input_shape[-1] // frame.shape[-1])
    while not ended:
        key, action_key = jax.random.split(key)
        frame, reward, ended = game.step(int(policy(np.concatenate(stack, -1), action_key)[0]))
        stack = [*stack[1:], frame]
        total += reward
    return total


def unseen_levels(settings, episodes):
    test = config_from(LevelConfig, settings).levels(settings["env"])["test"]
    return [replace(test, numbers=range(level, level + 1)) for level in test.numbers[:episodes]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path, help="a policy.safetensors, or pretrained:NAME")
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--python", default="3.10", help="the Python that uv runs the original on")
    arguments = parser.parse_args()

    file = pretrained.locate(arguments.policy)
    policy = load_policy(file)
    levels = unseen_levels(read_header(file)["settings"], arguments.episodes)
    script = Path(__file__).with_name("original_procgen.py")
    command = ["uv", "run", "--python", arguments.python, script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        original, envpool = (
            np.array([episode_return(policy, game, level) for level in levels])
            for game in (OnOriginal(process), OnEnvPool())
        )

    rows = {"EnvPool": envpool, "original": original, "original - EnvPool": original - envpool}
    print(f"Mean returns over {len(levels)} levels, with their standard errors:")
    for name, values in rows.items():
        print(f"{name}: {values.mean():.2f} ± {values.std(ddof=1) / np.sqrt(len(values)):.2f}")
    print(f"The two returns are equal on {np.sum(original == envpool)} levels.")


if __name__ == "__main__":
    main()
