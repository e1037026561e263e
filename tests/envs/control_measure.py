"""The figures and the sheet in docs/control-tasks.md: `python -m tests.envs.control_measure`."""

import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from matplotlib import colormaps
from PIL import Image

from jaxrl_apdac.envs.control import TASKS
from tests.envs import control_gl
from tests.envs.control_play import SCRIPTED, first_episodes, random_policy

_STREAMS = np.arange(100, dtype=np.int32)
_SHEET = Path(__file__).parents[2] / "docs/images/control-tasks.png"


def _per_second(call, repeats):
    jax.block_until_ready(call())
    start = time.process_time()
    for _ in range(repeats):
        jax.block_until_ready(call())
    return round(repeats * len(_STREAMS) / (time.process_time() - start))


def _speed(name, size):
    env, policy = TASKS[name].make(_STREAMS, image_size=size), random_policy(name)
    state = env.reset().obs["state"]
    frames = _per_second(lambda: env._world.draw(_STREAMS >= 0, env._clock), 20)
    steps = _per_second(lambda: env.step(policy(state)).obs, 40)
    print(f"{name} {size} px: {frames} frames and {steps} steps per CPU second")


def _returns(name, size):
    for label, policy in ("random", random_policy(name)), ("scripted", SCRIPTED[name]):
        returns, ended = first_episodes(TASKS[name].make(_STREAMS, image_size=size), policy)
        print(f"{name} {label}: return {returns.mean():.2f}, {ended.mean():.0%} terminated")


def _strip(name, task):
    """Eight scenes above their labels; the last two have eight extra distractors."""
    tiles, palette = [], np.uint8(255 * np.array([(0, 0, 0), *colormaps["tab20"].colors]))
    for extra, rows in (0, range(6)), (8 * task.has_distractors, range(6, 8)):
        env = task.make(_STREAMS, image_size=task.image_size, extra_distractors=extra)
        step = env.reset()
        for _ in range({"navworld": 0, "jaco": 2, "walker": 30}[name]):
            step = env.step(SCRIPTED[name](step.obs["state"]))
        obs = jax.device_get(step.obs)
        tiles += [np.vstack([obs["image"][i, :, :, -3:], palette[obs["labels"][i]]]) for i in rows]
    return Image.fromarray(np.hstack(tiles)).resize((960, 240), Image.Resampling.NEAREST)


if __name__ == "__main__":
    for name, task in TASKS.items():
        small = 48 if name == "jaco" else 40
        for size in {task.image_size, small}:
            _speed(name, size)
        _returns(name, small)
    Image.fromarray(np.vstack([_strip(*item) for item in TASKS.items()])).save(
        _SHEET, optimize=True
    )
    with tempfile.TemporaryDirectory() as folder:
        print("walker label agreement:", control_gl.walker_agreement(Path(folder), 100, 2))
        print("jaco outline overlap:", control_gl.jaco_overlap(Path(folder), 100, 2))
