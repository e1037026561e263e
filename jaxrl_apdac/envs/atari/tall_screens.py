"""The games whose screens are taller than the 210 rows that EnvPool gives. ale-py plays them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.envs.pool import PoolStep, checked_choices

HEIGHTS = {
    "adventure": 250,
    "air_raid": 250,
    "carnival": 214,
    "journey_escape": 230,
    "keystone_kapers": 250,
    "king_kong": 250,
    "klax": 250,
    "laser_gates": 250,
    "mr_do": 250,
    "pacman": 250,
    "pooyan": 220,
    "sir_lancelot": 250,
    "space_war": 250,
}


class TallPool:
    """Does what a `Pool` of Atari games does, but also steps the games that are not active."""

    def __init__(
        self, game: str, streams: NDArray[np.int32], threads: int, time_limit: int, **options: Any
    ) -> None:
        from ale_py.vector_env import AtariVectorEnv  # Importing it registers ids with Gymnasium.

        self._games: Any = AtariVectorEnv(
            game,
            len(streams),
            num_threads=min(threads, len(streams)),
            img_height=HEIGHTS[game],
            reward_clipping=False,
            max_num_frames_per_episode=2**31 - 1,  # it would count the idle frames too
            **options,
        )
        self._streams, self._time_limit = streams, time_limit
        self.ids = np.arange(len(streams), dtype=np.int32)
        self._steps = np.zeros(len(streams), int)

    def reset(self, ids: NDArray[np.int32]) -> PoolStep:
        """Begin the first games. `ids` must name them all."""
        screens, info = self._games.reset(seed=self._streams[ids])
        reward, none_ended = np.zeros(len(ids), np.float32), np.zeros(len(ids), bool)
        return PoolStep(screens, reward, none_ended, none_ended, {"lives": info["lives"]})

    def step_all(self, actions: Any, active: NDArray[np.bool_] | None) -> PoolStep:
        actions = checked_choices(actions, len(self.ids), int(self._games.single_action_space.n))
        screens, reward, over, _, info = self._games.step(actions)
        last_screens, self._steps = screens, self._steps + 1
        truncated = (self._steps >= self._time_limit) & ~over
        if (ended := over | truncated).any():
            screens, info = self._games.reset(options={"reset_mask": ended})
            self._steps[ended] = 0
        lives = {"lives": info["lives"]}
        return PoolStep(screens, reward.astype(np.float32), over, truncated, lives, last_screens)
