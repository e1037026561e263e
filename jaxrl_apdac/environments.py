"""Batches of environments for your own loop, and tasks of your own for APRiL.

This module is public. Importing it registers the control tasks with Gymnasium.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.base.checks import choose
from jaxrl_apdac.base.interface import EnvSpec, InputError, TimeStep
from jaxrl_apdac.envs.atari import bare_name, games
from jaxrl_apdac.envs.control import as_gymnasium  # noqa: F401
from jaxrl_apdac.envs.control.task import Task
from jaxrl_apdac.envs.control.tasks import BUILT_IN
from jaxrl_apdac.envs.custom.gym_task import gymnasium_task
from jaxrl_apdac.envs.custom.mujoco_task import mujoco_task
from jaxrl_apdac.envs.procgen import GAMES, SPEC, Levels, Procgen, choose_difficulty, fixed_levels
from jaxrl_apdac.families.april.atari import AtariGames
from jaxrl_apdac.families.april.atari_settings import ATARI
from jaxrl_apdac.training.machine import cores
from jaxrl_apdac.training.seeds import streams_for

__all__ = ["Batch", "Task", "atari", "control", "gymnasium_task", "mujoco_task", "procgen"]

_PAPERS_LEVELS = range(200)


@dataclass(frozen=True)
class Batch:
    """Environments that step together on the host. One that ends is reset in the same step."""

    spec: EnvSpec
    reset: Callable[[], TimeStep]
    """Call it once, before the first step."""
    step: Callable[[Any], TimeStep]
    """Takes one action per environment."""
    object_matrix: NDArray[np.float32] | None = None
    """For a control task, row i marks the state dimensions of the object with label i + 1."""
    value_range: tuple[float, float] = (-math.inf, math.inf)
    """Bounds on a control task's discounted return."""


def procgen(
    game: str,
    num_envs: int,
    *,
    seed: int = 0,
    levels: range = _PAPERS_LEVELS,
    difficulty: str = "easy",
    use_backgrounds: bool = True,
    restrict_themes: bool = False,
    use_monochrome_assets: bool = False,
) -> Batch:
    """The difficulty `exploration` is one fixed level, so it takes no `levels`."""
    game = choose("game", game, GAMES)
    difficulty = choose_difficulty(game, difficulty)
    if not isinstance(levels, range) or levels.step != 1:
        raise InputError(f"levels must be a range in steps of 1, got {levels!r}")
    if (fixed := fixed_levels(game, difficulty)) and levels not in (_PAPERS_LEVELS, fixed):
        raise InputError("the difficulty exploration plays one fixed level, so leave out levels")
    switches = {
        "use_backgrounds": use_backgrounds,
        "restrict_themes": restrict_themes,
        "use_monochrome_assets": use_monochrome_assets,
    }
    chosen = Levels(game, difficulty, fixed or levels, switches)
    env = Procgen(chosen, _streams(seed, num_envs), cores())
    return Batch(SPEC, env.reset, env.step)


def control(
    task: str | Task,
    num_envs: int,
    *,
    seed: int = 0,
    image_size: int | None = None,
    extra_distractors: int = 0,
) -> Batch:
    """The `task` is a name, such as `navworld` or `cheetah-run`, or a task of your own."""
    task = task if isinstance(task, Task) else BUILT_IN[choose("task", task, BUILT_IN)]
    size, streams = task.image_size if image_size is None else image_size, _streams(seed, num_envs)
    env = task.make(streams, image_size=size, extra_distractors=extra_distractors, threads=cores())
    return Batch(task.spec(size), env.reset, env.step, task.object_matrix, task.value_range)


def atari(
    game: str,
    num_envs: int,
    *,
    seed: int = 0,
    background: str | None = None,
    videos: str | PathLike[str] | None = None,
) -> Batch:
    """Observations hold stacks of four frames: `image`, `clean` and `foreground`."""
    settings = ATARI.resolve(
        choose("game", bare_name(game), games()), background=background, videos=videos
    )
    maker, views = AtariGames.for_training(settings, cores()), ("image", "clean", "foreground")
    env = maker.evaluation("train", views)(_streams(seed, num_envs))
    return Batch(maker.rules.spec(views), env.reset, env.step)


def _streams(seed: int, num_envs: int) -> NDArray[np.int32]:
    if seed < 0 or num_envs < 1:
        raise InputError(f"expected a seed from 0 and num_envs from 1, got {seed} and {num_envs}")
    return streams_for(seed, "train", 0, num_envs)
