"""A Gymnasium environment with images and discrete actions, for the PPO family."""

import warnings
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jaxrl_apdac.envs.custom.gym_batch import GymBatch, try_out
from jaxrl_apdac.envs.custom.gym_images import Images
from jaxrl_apdac.envs.custom.gym_source import Factory, Source, open_source, wrap_in
from jaxrl_apdac.envs.episodes import Clock, Snapshot
from jaxrl_apdac.interface import EnvSpec, InputError


class GymGame:
    """Makes batches whose frames are (height, width, channels) and whose actions count from 0.

    `info` tags each frame with its `episode_step`, and with its episode's seed as the `level`.
    """

    def __init__(self, env: str | Factory) -> None:
        self._source = source = open_source(env)
        self._translator = _Translator(source)
        try_out(source, self._translator)
        self.id, self.name, self.time_limit = source.id, source.name, source.time_limit
        self.spec = self._translator.spec

    def make(self, streams: NDArray[np.int32]) -> GymBatch:
        return GymBatch(self._source, self._translator, Clock.start(streams))


class _Translator:
    blank_action = np.zeros((), np.int32)

    def __init__(self, source: Source) -> None:
        self._images = Images.of(f"{source.name}'s observation space", source.observation_space)
        if not isinstance(space := source.action_space, spaces.Discrete):
            is_bounded = isinstance(space, spaces.Box) and space.is_bounded()
            wrapper = "DiscretizeAction" if is_bounded else "TransformAction"
            raise InputError(
                f"{source.name}'s action space must be Discrete, got {space}. To number its "
                f"actions, {wrap_in(wrapper)}"
            )
        if ignored := ", ".join(self._images.ignored):
            warnings.warn(f"the agent sees {source.name}'s image, and not {ignored}", stacklevel=1)
        self._start = int(space.start)
        self.spec = EnvSpec(jax.ShapeDtypeStruct(self._images.shape, np.uint8), int(space.n))

    def check(self, actions: Any, count: int) -> NDArray[Any]:
        given, choices = np.asarray(actions), self.spec.num_actions
        fits = given.shape == (count,) and given.dtype.kind in "iu"
        if not fits or given.min() < 0 or given.max() >= choices:
            raise InputError(
                f"actions must be {count} integers from 0 to {choices - 1}, got {given!r}"
            )
        return given.astype(np.int32)

    def action(self, action: NDArray[Any]) -> int:
        return self._start + int(action)

    def observation(self, given: Any) -> NDArray[np.uint8]:
        return self._images.read(given)

    def info(self, seeds: NDArray[np.int32], steps: NDArray[np.int32]) -> Snapshot:
        return {"level": seeds, "episode_step": steps}
