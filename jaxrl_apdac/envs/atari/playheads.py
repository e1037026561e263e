"""Which frame of which clip plays behind each game."""

import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.envs.videos import Clips


class Playheads:
    """Starts each game at a random point of a random clip, and picks another when that ends."""

    def __init__(self, clips: Clips, streams: NDArray[np.int32]) -> None:
        self._clips = clips
        self._random = [np.random.default_rng(stream) for stream in streams]
        self._next, self._end = np.zeros((2, len(streams)), np.int64)

    def frames(self, new_game: NDArray[np.bool_] | None) -> NDArray[np.uint8]:
        """Return each environment's next frame. If `new_game` is None, do so without advancing."""
        if new_game is None:
            return np.asarray(self._clips.frames[np.minimum(self._next, self._end - 1)])
        for row in np.flatnonzero(new_game | (self._next == self._end)):
            clip = self._random[row].integers(len(self._clips.starts))
            start, length = self._clips.starts[clip], self._clips.lengths[clip]
            self._next[row] = start + (self._random[row].integers(length) if new_game[row] else 0)
            self._end[row] = start + length
        self._next += 1
        return np.asarray(self._clips.frames[self._next - 1])
