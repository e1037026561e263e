"""The figures and the sheets in docs/environments.md: `python -m tests.envs.control_measure`."""

import tempfile
import time
import timeit
from pathlib import Path

import jax
import numpy as np
from matplotlib import colormaps
from PIL import Image

from jaxrl_apdac.envs.control.suite import SUITE
from jaxrl_apdac.envs.control.tasks import TASKS
from tests.envs import control_gl
from tests.envs.control_play import SCRIPTED, first_episodes, random_policy

_STREAMS = np.arange(100, dtype=np.int32)
_IMAGES = Path(__file__).parents[2] / "docs/images"
_PALETTE = np.uint8(255 * np.array([(0, 0, 0), *colormaps["tab20"].colors]))


def _per_second(call, repeats):
    """The best of five timings, as other programs share the processor."""
    timer = timeit.Timer(lambda: jax.block_until_ready(call()), timer=time.process_time)
    return round(repeats * len(_STREAMS) / min(timer.repeat(5, repeats)))


def _speed(name, size):
    env, policy = TASKS[name].make(_STREAMS, image_size=size), random_policy(name)
    state = env.reset().obs["state"]
    frames = _per_second(lambda: env._world.draw(_STREAMS >= 0, env._clock), 4)
    steps = _per_second(lambda: env.step(policy(state)).obs, 20)
    print(f"{name} {size} px: {frames} frames and {steps} steps per CPU second")


def _returns(name, size, rounds):
    for label, policy in ("random", random_policy(name)), ("scripted", SCRIPTED[name]):
        envs = (TASKS[name].make(_STREAMS + 100 * i, image_size=size) for i in range(rounds))
        returns, ended = np.hstack([first_episodes(env, policy) for env in envs])
        print(f"{name} {label}: return {returns.mean():.2f}, {ended.mean():.0%} terminated")


def _visibility(name, size):
    task = TASKS[name]
    envs = (task.make(_STREAMS, image_size=size, first_episode=np.full(100, k)) for k in range(100))
    labels = np.concatenate([env.reset().obs["labels"] for env in envs])
    target = 0 if name == "walker" else task.task_objects
    body = (labels > 0) & (labels <= task.task_objects) & (labels != target)
    for part, mask in [("body", body), ("target", labels == target)][: 2 if target else 1]:
        area = mask.sum(axis=(1, 2))
        print(f"{name} {size} px {part}: {area.min()} pixels at least, median {np.median(area)}")


def _strip(name, task):
    """Eight scenes above their labels; the last two have eight extra distractors."""
    tiles = []
    for extra, rows in (0, range(6)), (8, range(6, 8)):
        env = task.make(_STREAMS, image_size=task.image_size, extra_distractors=extra)
        step = env.reset()
        for _ in range({"navworld": 0, "jaco": 2, "walker": 30}[name]):
            step = env.step(SCRIPTED[name](step.obs["state"]))
        obs = jax.device_get(step.obs)
        tiles += [np.vstack([obs["image"][i, :, :, -3:], _PALETTE[obs["labels"][i]]]) for i in rows]
    return Image.fromarray(np.hstack(tiles)).resize((960, 240), Image.Resampling.NEAREST)


def _random_play(task, seed):
    """Print the mean return, and return the tenth frames of two scenes above their labels."""
    rng, tiles = np.random.default_rng(0), []
    script = rng.uniform(-1, 1, (task.time_limit, len(_STREAMS), task.num_actions))
    env = task.make(_STREAMS, image_size=1)
    env.reset()
    print(f"{task.name} random: return {sum(env.step(a).reward for a in script).mean():.0f}")
    for extra in (0, 8):
        env = task.make(
            _STREAMS[:1] + seed + extra, image_size=task.image_size, extra_distractors=extra
        )
        env.reset()
        obs = jax.device_get([env.step(actions[:1]) for actions in script[:10]][-1].obs)
        tiles += [obs["image"][0, :, :, -3:], _PALETTE[obs["labels"][0]]]
    return np.vstack(tiles).repeat(2, 0).repeat(2, 1)


def sheets():
    papers = np.vstack([_strip(*item) for item in TASKS.items()])
    Image.fromarray(papers).save(_IMAGES / "control-tasks.png", optimize=True)
    suite = np.hstack([_random_play(task, seed) for seed, task in enumerate(SUITE.values())])
    Image.fromarray(suite).save(_IMAGES / "dm-control-tasks.png", optimize=True)


if __name__ == "__main__":
    for name, task in TASKS.items():
        small = 48 if name == "jaco" else 40
        for size in {task.image_size, small}:
            _speed(name, size)
        _visibility(name, small)
        _returns(name, small, rounds=1 if name == "walker" else 10)
    sheets()
    with tempfile.TemporaryDirectory() as folder:
        print("walker label agreement:", control_gl.walker_agreement(Path(folder), 100, 2))
        print("jaco outline overlap:", control_gl.jaco_overlap(Path(folder), 100, 2))
