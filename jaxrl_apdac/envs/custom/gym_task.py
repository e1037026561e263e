"""A Gymnasium environment that gives a state, an image and labels, as a task for APRiL."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from jaxrl_apdac.base.interface import InputError, Tree, VectorEnv
from jaxrl_apdac.envs.control.task import Task, View
from jaxrl_apdac.envs.custom import validation
from jaxrl_apdac.envs.custom.gym_batch import check_shares_a_process, open_batch, try_out
from jaxrl_apdac.envs.custom.gym_images import Images, is_picture
from jaxrl_apdac.envs.custom.gym_source import (
    Factory,
    Source,
    checked_array,
    open_source,
    registered_code,
    wrap_in,
)
from jaxrl_apdac.envs.episodes import Clock, Snapshot, checked_actions

_KEYS = {"state", "image", "labels"}
_CONVERT = f"To convert it, {wrap_in('TransformObservation')}"


def gymnasium_task(
    env: str | Factory,
    object_matrix: ArrayLike,
    *,
    name: str,
    distractors: int = 0,
    value_range: tuple[float, float] = (-math.inf, math.inf),
    subprocesses: bool = False,
) -> Task:
    """Make a task for APRiL from a Gymnasium id, or from a function that makes an environment.

    Observations must be a `Dict` of `state` (a float vector), `image` (uint8) and `labels` (an
    integer per pixel, 0 for background). Actions must be a `Box`. The agent acts in [-1, 1], which
    is rescaled to its bounds.

    Args:
        env: The id, which may be `module:Id`, or the function.
        object_matrix: A matrix whose row i marks the state dimensions of the object labelled i + 1.
        name: The folder that runs are kept in.
        distractors: How many of the last rows are objects that do not matter to the task.
        value_range: Bounds on the discounted return, to which the critics' targets are clipped.
        subprocesses: Give each environment a process of its own.
    """
    name, value_range = validation.checked_name(name), validation.checked_value_range(value_range)
    source = open_source(env)._replace(name=name)
    images, dimensions = _checked_observations(source)
    matrix = _checked_matrix(object_matrix, dimensions)
    if validation.checked_count("distractors", distractors, 0) >= len(matrix):
        raise InputError(f"distractors must be below the {len(matrix)} objects, got {distractors}")
    translator = _Translator(images, _checked_action_space(source), matrix, images.shape[:2])
    try_out(source, translator)
    if not subprocesses:
        check_shares_a_process(source, translator)
    height, width, channels = images.shape
    code = registered_code(source.id) if source.id else env
    return _GymTask(
        name=name,
        object_matrix=matrix,
        task_objects=len(matrix) - distractors,
        num_actions=translator.blank_action.size,
        time_limit=source.time_limit,
        image_size=min(height, width),
        image_shape=(height, width),
        channels=channels,
        value_range=value_range,
        made_from=(code, matrix, distractors, value_range),
        source=source,
        translator=translator,
        subprocesses=subprocesses,
    )


def _checked_observations(source: Source) -> tuple[Images, int]:
    """Check the observation space, and return the images' layout and the state's length."""
    space = source.observation_space
    if not isinstance(space, spaces.Dict) or not space.keys() >= _KEYS:
        raise InputError(
            f"{source.name}'s observation space must be a Dict with state, image and labels, "
            f"got {list(space.keys()) if isinstance(space, spaces.Dict) else space}. {_CONVERT}"
        )
    if not is_picture(space["image"]):
        raise InputError(
            f"the image must be a Box with 2 to 4 axes, got {space['image']}. {_CONVERT}"
        )
    images, state, labels = Images.of("the image", space["image"]), space["state"], space["labels"]
    if not isinstance(state, spaces.Box) or len(state.shape) != 1 or not _holds(state, np.floating):
        raise InputError(
            f"the state must be a Box of floats with one axis, got {state}. {_CONVERT}"
        )
    if labels.shape != images.shape[:2] or not _holds(labels, np.integer):
        raise InputError(
            f"the labels must be integers with the image's shape {images.shape[:2]}, "
            f"got {labels.dtype} with shape {labels.shape}. {_CONVERT}"
        )
    return images, state.shape[0]


def _checked_action_space(source: Source) -> spaces.Box:
    space = source.action_space
    if not (isinstance(space, spaces.Box) and _holds(space, np.floating) and space.is_bounded()):
        raise InputError(
            f"{source.name}'s action space must be a Box of floats with finite bounds, got "
            f"{space}. To give it one, {wrap_in('TransformAction')}"
        )
    return space


def _holds(space: spaces.Space[Any], kind: type[Any]) -> bool:
    return np.issubdtype(space.dtype, kind)


def _checked_matrix(given: ArrayLike, dimensions: int) -> NDArray[np.float32]:
    expected = f"object_matrix must have shape (objects, {dimensions}), a column per state entry"
    try:
        matrix = np.array(given, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected}, and hold numbers: {error}") from error
    if matrix.ndim != 2 or matrix.shape[1] != dimensions:
        raise InputError(f"{expected}, got {matrix.shape}")
    if not np.isin(matrix, (0, 1)).all() or not matrix.any():
        raise InputError("object_matrix must hold only 0 and 1, and at least one 1")
    if len(matrix) > validation.MAX_OBJECTS:
        raise InputError(f"object_matrix may have {validation.MAX_OBJECTS} rows, got {len(matrix)}")
    return matrix


@dataclass(frozen=True, eq=False)
class _Translator:
    images: Images
    actions: spaces.Box
    matrix: NDArray[np.float32]
    label_shape: tuple[int, ...]
    crop: slice = slice(None)
    """The rows and columns of the image and the labels that the agent receives."""

    @property
    def blank_action(self) -> NDArray[Any]:
        return np.zeros(self.actions.low.size, np.float32)

    def check(self, actions: Any, count: int) -> NDArray[Any]:
        return checked_actions(actions, (count, self.actions.low.size))

    def action(self, action: NDArray[Any]) -> NDArray[Any]:
        box = self.actions
        return validation.stretch(action.reshape(box.shape), box.low, box.high).astype(box.dtype)

    def observation(self, given: Any) -> Tree:
        if not isinstance(given, Mapping) or not given.keys() >= _KEYS:
            got = list(given) if isinstance(given, Mapping) else type(given).__name__
            raise InputError(f"an observation must hold state, image and labels, got {got}")
        objects, dimensions = self.matrix.shape
        state = checked_array("the state", given["state"], (dimensions,), np.floating)
        if not np.isfinite(state := state.astype(np.float32)).all():
            raise InputError(f"the state must be finite, got {state}")
        labels = checked_array("the labels", given["labels"], self.label_shape, np.integer)
        if labels.min() < 0 or labels.max() > objects:
            raise InputError(
                f"the labels must be from 0 (background) to {objects} (the rows of "
                f"object_matrix), got {labels.min()} to {labels.max()}"
            )
        return {
            "state": state,
            "image": self.images.read(given["image"])[self.crop, self.crop],
            "labels": labels[self.crop, self.crop].astype(np.uint8),
        }

    def info(self, seeds: NDArray[np.int32], steps: NDArray[np.int32]) -> Snapshot:
        return {"time": steps}


@dataclass(frozen=True, kw_only=True, eq=False)
class _GymTask(Task):
    source: Source
    translator: _Translator
    subprocesses: bool

    def _batch(self, clock: Clock, view: View, threads: int) -> VectorEnv:
        # An agent that reads the state gets one pixel, which keeps its replay small.
        crop = slice(None if view.image_size == self.image_size else view.image_size)
        translator = replace(self.translator, crop=crop)
        return open_batch(self.source, translator, clock, subprocesses=self.subprocesses)
