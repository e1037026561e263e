"""What a control task is, and how its environments are made."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import EnvSpec, InputError, VectorEnv
from jaxrl_apdac.envs.episodes import Clock, EpisodicEnv, World
from jaxrl_apdac.envs.videos.bank import Clips

MAX_EXTRA_DISTRACTORS = 8
UNSEEN = 1
"""The image size to use for an agent that reads only the state. Every task accepts it."""


class View(NamedTuple):
    """The settings that change the images and labels, but not the simulation."""

    image_size: int
    object_radius: float | None
    extra_distractors: int
    clips: Clips | None = None
    """Colour clips that take the place of the sky and the floor."""
    clutter: float = 0.0
    """The share of the episodes in which generated clutter does."""
    blur: float = 0.0
    """The share in which the images are blurred."""
    stock: bool = False
    """Let MuJoCo draw the images, in the model's own look."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Task(ABC):
    """What APRiL trains on: environments that give a state, an image and a label per pixel."""

    name: str
    object_matrix: NDArray[np.float32]
    """A matrix whose row i marks the state dimensions of the object with label i + 1."""
    task_objects: int
    """The highest label of the agent, its body or its target. Higher labels are distractors."""
    num_actions: int
    time_limit: int
    image_size: int
    """The default height and width. With an `image_shape`, it is the shorter of the two."""
    image_shape: tuple[int, int] | None = None
    """The height and width of the images, if the environment fixes them."""
    channels: int = 3
    frames: int = 1
    """How many frames an image stacks, oldest first. An episode starts with copies of one frame."""
    value_range: tuple[float, float]
    """Bounds on the discounted return."""
    object_radius: float | None = None
    """The default circumradius of the objects, or None where their sizes are fixed."""
    has_distractors: bool = False
    """Whether `extra_distractors` can add distractors to its scenes."""
    has_backdrop: bool = False
    """Whether it is a MuJoCo scene, whose sky and floor can be replaced."""
    made_from: tuple[object, ...] = ()
    """What a user gave to make it. A run keeps a digest of this, and so notices a change."""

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
        clips: Clips | None = None,
        clutter: float = 0.0,
        blur: float = 0.0,
        stock: bool = False,
    ) -> VectorEnv:
        """Make one environment for each integer in `streams`.

        The scene of an episode depends only on that integer and the episode's number, which counts
        from `first_episode`. `extra_distractors` are drawn but not simulated, and take the labels
        after the last row of `object_matrix`. Tasks whose objects have fixed sizes ignore
        `object_radius`.
        """
        clock = Clock.start(streams)
        if first_episode is not None:
            clock = clock._replace(episode=np.array(first_episode, np.int32))
        shape = clock.stream.shape
        if len(shape) != 1 or shape == (0,) or clock.episode.shape != shape:
            raise InputError(
                "streams and first_episode need one entry per environment, "
                f"got shapes {shape} and {clock.episode.shape}"
            )
        if threads < 1:
            raise InputError(f"threads must be at least 1, got {threads}")
        if clips is not None and not self.has_backdrop:
            raise InputError(f"{self.name} has no sky or floor that clips could replace")
        view = self.view(image_size, object_radius, extra_distractors)
        view = view._replace(clips=clips, clutter=clutter, blur=blur, stock=stock)
        return self._batch(clock, view, threads)

    def view(self, image_size: int, radius: float | None, extra: int) -> View:
        """Check the settings for drawing, and fill in the task's default radius."""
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
    """(number of environments, view, threads) -> a batch of simulations."""

    def _batch(self, clock: Clock, view: View, threads: int) -> VectorEnv:
        world = self.world(len(clock.stream), view, threads)
        return EpisodicEnv(world, clock, num_actions=self.num_actions, time_limit=self.time_limit)
