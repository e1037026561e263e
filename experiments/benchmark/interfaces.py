"""The calls that users make, each on a small and a large input."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np

import jaxrl_apdac as rl
from experiments.benchmark.isolation import Result, isolated
from experiments.benchmark.parts import Setup, Sizes
from experiments.benchmark.timing import measured, seconds_per_call
from jaxrl_apdac.envs.custom.gym_batch import GymGame
from jaxrl_apdac.envs.procgen import SPEC

_SHORT_RUN = {"preset": "fast", "eval_episodes": 10}


def interfaces(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    """A whole call of the command, `train` or `evaluate` includes its start and its compiling."""
    tasks = [
        partial(task, sizes.env, steps) for task in (_command, _train) for steps in (2048, 32768)
    ]
    tasks += [partial(_update, steps) for steps in (4, 64)]
    tasks += [partial(_policy, frames) for frames in (1, 4096)]
    tasks += [partial(_evaluate, episodes) for episodes in (1, 32)]
    tasks += [partial(_sleeping, count, apart) for count in (4, 64) for apart in (False, True)]
    yield from map(isolated, tasks)


def _once(name: str, count: int, call: Callable[[str], object]) -> Result:
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        call(out)
        seconds = time.perf_counter() - began
    return measured(name, count / seconds, f"{seconds:.1f} s")


def _command(env: str, steps: int) -> Result:
    flags = _SHORT_RUN | {"env": env, "steps": steps}
    words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    command = [sys.executable, "-m", "experiments.apdac", *words, "--out"]
    run = partial(subprocess.run, check=True, capture_output=True)
    return _once(f"command, {steps:,} steps", steps, lambda out: run([*command, out]))


def _train(env: str, steps: int) -> Result:
    flags: dict[str, Any] = _SHORT_RUN | {"steps": steps, "quiet": True}
    return _once(f"train, {steps:,} steps", steps, lambda out: rl.train(env, out=out, **flags))


def _update(steps: int) -> Result:
    agent = rl.ppo(rl.PPOConfig(minibatches=steps // 4), rl.ActorCritic(SPEC.num_actions), SPEC)
    key, zeros = jax.random.key(0), np.zeros((steps, 64), np.float32)
    frames = jax.random.bits(key, (*zeros.shape, *SPEC.obs.shape), np.uint8)
    columns: list[Any] = [zeros.astype(np.int32), zeros + 1, zeros > 0, zeros > 0]
    extras: Any = {"log_prob": zeros - 2.7, "value": zeros}
    rollout = rl.Rollout._make([frames, *columns, extras, frames[0], None, None])
    update = partial(jax.jit(agent.update), jax.jit(agent.init)(key), rollout, key)
    return measured(f"jit(update), {zeros.size:,} frames", zeros.size / seconds_per_call(update))


def _policy(count: int) -> Result:
    frames = np.random.default_rng(0).integers(256, size=(count, *SPEC.obs.shape), dtype=np.uint8)
    act = partial(rl.load_policy("pretrained:bigfish"), frames, jax.random.key(0))
    return measured(f"policy, batch of {count:,}", count / seconds_per_call(act))


def _evaluate(episodes: int) -> Result:
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        played = rl.evaluate(
            "pretrained:bigfish", sets="test", episodes=episodes, out=out, quiet=True
        )
        seconds = time.perf_counter() - began
        steps = np.genfromtxt(played.files[0], delimiter=",", names=True)["length"].sum()
    return measured(f"evaluate, {episodes} episodes", steps / seconds, f"{seconds:.1f} s")


class _Sleeping(gymnasium.Env[Any, Any]):
    observation_space = gymnasium.spaces.Box(0, 255, SPEC.obs.shape, np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, **_: Any) -> Any:
        return np.zeros(SPEC.obs.shape, np.uint8), {}

    def step(self, action: Any) -> Any:
        time.sleep(0.001)
        return self.reset()[0], 0.0, False, False, {}


def _sleeping(count: int, subprocesses: bool) -> Result:
    env = GymGame(_Sleeping).make(np.arange(count, dtype=np.int32), subprocesses)
    env.reset()
    seconds = seconds_per_call(partial(env.step, np.zeros(count, np.int32)))
    env.close()
    return measured(f"{count} games of 1 ms{', subprocesses' * subprocesses}", count / seconds)
