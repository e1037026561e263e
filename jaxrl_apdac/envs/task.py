"""What a control task is, and how its environments are made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.envs.episodes import Clock, EpisodicEnv, World
from jaxrl_apdac.interface import EnvSpec, InputError, VectorEnv

MAX_EXTRA_DISTRACTORS = 8


class View(NamedTuple):
    """The settings that change what is drawn, and nothing else."""

    image_size: int
    object_radius: float | None
    extra_distractors: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """One of APRiL's control tasks."""

    name: str
    object_matrix: NDArray[np.float32]
    """Objects by state dimensions: row i marks the dimensions of the object with label i + 1."""
    task_objects: int
    """Labels 1 to this are the agent, body and target. Higher ones are distractors."""
    num_actions: int
    time_limit: int
    image_size: int
    """The paper's."""
    channels: int = 3
    value_range: tuple[float, float]
    """Bounds on the discounted return."""
    object_radius: float | None = None
    """The default circumradius of the objects, or None where their sizes are fixed."""
    world: Callable[[int, View, int], World]
    """(environments, view, threads) -> the simulations."""

    @property
    def has_distractors(self) -> bool:
        return len(self.object_matrix) > self.task_objects

    def spec(self, image_size: int) -> EnvSpec:
        obs = {
            "state": jax.ShapeDtypeStruct(self.object_matrix.shape[1:], np.float32),
            "image": jax.ShapeDtypeStruct((image_size, image_size, self.channels), np.uint8),
            "labels": jax.ShapeDtypeStruct((image_size, image_size), np.uint8),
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
        view = self._view(image_size, object_radius, extra_distractors)
        return EpisodicEnv(
            self.world(len(streams), view, threads),
            Clock(streams, episodes, zeros),
            num_actions=self.num_actions,
            time_limit=self.time_limit,
        )

    def _view(self, image_size: int, radius: float | None, extra: int) -> View:
        if image_size < 1:
            raise InputError(f"image_size must be at least 1, got {image_size}")
        if radius is not None and not 0 < radius <= 1:
            raise InputError(f"object_radius must be above 0 and at most 1, got {radius}")
        if extra and not self.has_distractors:
            raise InputError(f"{self.name} has no distractors, so none can be added")
        if not 0 <= extra <= MAX_EXTRA_DISTRACTORS:
            raise InputError(f"extra_distractors must be 0 to {MAX_EXTRA_DISTRACTORS}, got {extra}")
        if radius is None or self.object_radius is None:
            radius = self.object_radius
        return View(image_size, radius, extra)
