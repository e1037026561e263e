"""What a control task is, and how its environments are made."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.envs.episodes import Clock, EpisodicEnv, World
from jaxrl_apdac.interface import EnvSpec, InputError, VectorEnv

MAX_EXTRA_DISTRACTORS = 8
UNSEEN = 1
"""The image size for an agent that reads the state. Every task accepts it."""


class View(NamedTuple):
    """The settings that change what is drawn, and nothing else."""

    image_size: int
    object_radius: float | None
    extra_distractors: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Task(ABC):
    """What APRiL trains on: environments that give a state, an image and a label per pixel."""

    name: str
    object_matrix: NDArray[np.float32]
    """Objects by state dimensions: row i marks the dimensions of the object with label i + 1."""
    task_objects: int
    """Labels 1 to this are the agent, body and target. Higher ones are distractors."""
    num_actions: int
    time_limit: int
    image_size: int
    """The default height and width or, with an `image_shape`, the shorter of its two."""
    image_shape: tuple[int, int] | None = None
    """Height and width, where the environment fixes them."""
    channels: int = 3
    frames: int = 1
    """How many frames share the channels, oldest first. An episode opens with them all alike."""
    value_range: tuple[float, float]
    """Bounds on the discounted return."""
    object_radius: float | None = None
    """The default circumradius of the objects, or None where their sizes are fixed."""
    has_distractors: bool = False
    """Whether it has distractors to add to its scenes, as `extra_distractors`."""

    def spec(self, image_size: int) -> EnvSpec:
        shape = self._shape(image_size)
        obs = {
            "state": jax.ShapeDtypeStruct(self.object_matrix.shape[1:], np.float32),
            "image": jax.ShapeDtypeStruct((*shape, self.channels), np.uint8),
            "labels": jax.ShapeDtypeStruct(shape, np.uint8),
        }
        return EnvSpec(obs, self.num_actions)

    def make(
        self,
        streams: NDArray[np.int32],
        *,
        image_size: int,
        object_radius: float | None = None,
        extra_distractors: int = 0,
        threads: int = 1,
        first_episode: NDArray[np.int32] | None = None,
    ) -> VectorEnv:
        """One environment per stream. The scene of episode k depends on (stream, k) alone.

        `extra_distractors` are drawn but not simulated, and take the labels after the last row of
        `object_matrix`. Tasks whose objects have fixed sizes ignore `object_radius`.
        """
        streams = np.array(streams, np.int32)
        zeros = np.zeros_like(streams)
        episodes = zeros if first_episode is None else np.array(first_episode, np.int32)
        if streams.ndim != 1 or not streams.size or episodes.shape != streams.shape:
            raise InputError(
                "streams and first_episode need one entry per environment, "
                f"got shapes {streams.shape} and {episodes.shape}"
            )
        if threads < 1:
            raise InputError(f"threads must be at least 1, got {threads}")
        view = self.view(image_size, object_radius, extra_distractors)
        return self._batch(Clock(streams, episodes, zeros), view, threads)

    def view(self, image_size: int, radius: float | None, extra: int) -> View:
        """The checked settings."""
        self._shape(image_size)
        if radius is not None and not 0 < radius <= 1:
            raise InputError(f"object_radius must be above 0 and at most 1, got {radius}")
        if extra and not self.has_distractors:
            raise InputError(f"{self.name} has no distractors to add")
        if not 0 <= extra <= MAX_EXTRA_DISTRACTORS:
            raise InputError(f"extra_distractors must be 0 to {MAX_EXTRA_DISTRACTORS}, got {extra}")
        if radius is None or self.object_radius is None:
            radius = self.object_radius
        return View(image_size, radius, extra)

    def _shape(self, image_size: int) -> tuple[int, int]:
        if image_size < 1:
            raise InputError(f"image_size must be at least 1, got {image_size}")
        if self.image_shape and image_size == self.image_size:
            return self.image_shape
        if self.image_shape and image_size != UNSEEN:
            height, width = self.image_shape
            raise InputError(
                f"{self.name} draws its own images, {height} high and {width} wide, "
                f"so image_size cannot be {image_size}"
            )
        return image_size, image_size

    @abstractmethod
    def _batch(self, clock: Clock, view: View, threads: int) -> VectorEnv: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class DrawnTask(Task):
    """A task that this library simulates and draws, at any size."""

    world: Callable[[int, View, int], World]
    """(environments, view, threads) -> the simulations."""

    def _batch(self, clock: Clock, view: View, threads: int) -> VectorEnv:
        world = self.world(len(clock.stream), view, threads)
        return EpisodicEnv(world, clock, num_actions=self.num_actions, time_limit=self.time_limit)
