"""The level choosers of seeds that train together."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from jaxrl_apdac.base.interface import LevelChooser, Rollout
from jaxrl_apdac.ops.trees import Named, from_named, to_named
from jaxrl_apdac.training.seeds import streams_for


class Curriculum:
    def __init__(
        self,
        chooser: LevelChooser,
        seeds: Sequence[int],
        num_envs: int,
        step: int,
        snapshots: Sequence[Named] | None,
    ) -> None:
        self._chooser, self._seeds, self._num_envs = chooser, seeds, num_envs
        self._states = [chooser.init() for _ in seeds]
        if snapshots is not None:
            template = {"chooser": jax.tree.map(np.asarray, self._states[0])}
            self._states = [from_named(template, saved)["chooser"] for saved in snapshots]
        self._reseed("first levels", step)

    def begin_iteration(self, step: int) -> None:
        """The random numbers follow from the step, so a checkpoint needs none."""
        self._reseed("levels", step)

    def choose(self, row: int) -> int:
        """The level of the episode that is about to begin in this row of the games."""
        i = row // self._num_envs
        self._states[i], level = self._chooser.choose(self._states[i], self._random[i])
        return level

    def update(self, rollouts: Sequence[Rollout], last_values: Sequence[Array]) -> None:
        self._states = list(map(self._chooser.update, self._states, rollouts, last_values))

    def snapshot(self) -> list[Named]:
        return [to_named({"chooser": jax.tree.map(np.array, state)}) for state in self._states]

    def _reseed(self, purpose: str, step: int) -> None:
        self._random = [
            np.random.default_rng(streams_for(s, purpose, step, 4)) for s in self._seeds
        ]
