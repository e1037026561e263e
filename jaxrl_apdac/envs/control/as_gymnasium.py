"""The control tasks as Gymnasium environments. Importing this module registers them."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from jaxrl_apdac.envs.control.tasks import TASKS
from jaxrl_apdac.envs.custom.validation import checked_count
from jaxrl_apdac.envs.episodes import Clock, checked_actions

_ONLY_ROW = np.ones(1, bool)


class ControlEnv(gymnasium.Env[Any, NDArray[np.float32]]):
    """Observations are a `Dict` of `state`, `image` and `labels`, or the image alone.

    `object_matrix` says which state dimensions belong to which label.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        task: str,
        *,
        image_size: int | None = None,
        extra_distractors: int = 0,
        image_only: bool = False,
        render_mode: str | None = None,
    ) -> None:
        chosen = TASKS[task]
        size = chosen.image_size if image_size is None else checked_count("image_size", image_size)
        extra = checked_count("extra_distractors", extra_distractors, 0)
        self._world = chosen.world(1, chosen.view(size, None, extra), 1)
        self._image_only, self.render_mode = image_only, render_mode
        # Extra distractors are only drawn, so no state belongs to them.
        self.object_matrix = np.pad(chosen.object_matrix, ((0, extra), (0, 0)))
        objects, dimensions = self.object_matrix.shape
        parts: dict[str, spaces.Space[Any]] = {
            "state": spaces.Box(-np.inf, np.inf, (dimensions,), np.float32),
            "image": spaces.Box(0, 255, (size, size, chosen.channels), np.uint8),
            "labels": spaces.Box(0, objects, (size, size), np.uint8),
        }
        self.observation_space = parts["image"] if image_only else spaces.Dict(parts)
        self.action_space = spaces.Box(-1, 1, (chosen.num_actions,), np.float32)
        self._action_shape = (1, chosen.num_actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._clock = Clock.start(self.np_random.integers(2**31, size=1, dtype=np.int32))
        self._world.begin(_ONLY_ROW, self._clock)
        return self._observe(), {}

    def step(self, action: NDArray[np.float32]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = checked_actions([action], self._action_shape)
        reward, terminated = self._world.advance(_ONLY_ROW, actions)
        self._clock = self._clock._replace(step=self._clock.step + 1)
        return self._observe(), float(reward[0]), bool(terminated[0]), False, {}

    def render(self) -> Any:
        """Return the current frame in `rgb_array` mode, and None otherwise."""
        return self._image[..., -3:].copy() if self.render_mode == "rgb_array" else None

    def _observe(self) -> Any:
        self._image, labels = (np.asarray(x)[0] for x in self._world.draw(_ONLY_ROW, self._clock))
        if self._image_only:
            return self._image.copy()
        state = self._world.state()[0]
        return {"state": state, "image": self._image.copy(), "labels": labels.copy()}


for _name, _task in {"NavWorld": "navworld", "JacoReach": "jaco", "Walker2D": "walker"}.items():
    if (_id := f"jaxrl_apdac/{_name}-v0") not in gymnasium.registry:
        gymnasium.register(
            _id,
            entry_point="jaxrl_apdac.envs.control.as_gymnasium:ControlEnv",
            max_episode_steps=TASKS[_task].time_limit,
            kwargs={"task": _task},
        )
