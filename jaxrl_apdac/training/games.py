"""The environments of seeds that train together, and the scores of their games."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import MakeEnv, TimeStep
from jaxrl_apdac.ops.trees import Named, joined_rows
from jaxrl_apdac.runs.migrate import UNKNOWN_LENGTH
from jaxrl_apdac.training.seeds import streams_for
from jaxrl_apdac.training.status import Tick

BOOKKEEPING = ("streams", "returns", "episode_lengths")
"""What a snapshot holds beside the environment's arrays."""


class Games:
    def __init__(
        self,
        make_env: MakeEnv,
        seeds: Sequence[int],
        num_envs: int,
        step: int,
        saved: Sequence[Named] | None,
        tick: Tick,
    ) -> None:
        """Go on from each seed's `saved` games, unless their environment could save nothing."""
        self._num_envs = num_envs
        self._finished: list[list[tuple[float, int]]] = [[] for _ in seeds]
        arrays = joined_rows(saved or ())
        restored = bool(arrays.keys() - set(BOOKKEEPING))
        if restored:
            self._streams, self._returns, self._lengths = (arrays.pop(name) for name in BOOKKEEPING)
        else:
            self._streams = np.concatenate([streams_for(s, "train", step, num_envs) for s in seeds])
            self._returns = np.zeros(len(self._streams))
            self._lengths = np.zeros(len(self._streams), int)
        self._env = make_env(self._streams)
        self.now = self._env.restore(arrays, tick) if restored else self._env.reset()
        self.begun = self.now.truncated if restored else np.ones(len(self._streams), bool)
        """The environments that have begun anew, and do not go on from a snapshot."""
        self._returns = np.where(self.begun, 0, self._returns)
        self._lengths = np.where(self.begun, 0, self._lengths)

    def step(self, actions: NDArray[Any]) -> TimeStep:
        self.now = now = self._env.step(actions)
        self._returns = self._returns + now.reward
        self._lengths = self._lengths + (self._lengths != UNKNOWN_LENGTH)
        over, scores = finished_games(now, self._returns)
        for row in over.nonzero()[0].tolist():
            episode = float(scores[row]), int(self._lengths[row])
            self._finished[row // self._num_envs].append(episode)
            self._returns[row] = self._lengths[row] = 0
        return now

    def report(self, prefix: str) -> list[dict[str, float]]:
        """For each seed, the games that ended since the last report."""
        finished, self._finished = self._finished, [[] for _ in self._finished]
        return [_summary(prefix, episodes) for episodes in finished]

    def snapshot(self) -> list[Named]:
        arrays = self._env.snapshot() | dict(
            zip(BOOKKEEPING, (self._streams, self._returns, self._lengths), strict=True)
        )
        starts = range(0, len(self._streams), self._num_envs)
        return [jax.tree.map(lambda x, i=i: x[i : i + self._num_envs], arrays) for i in starts]


def finished_games(
    step: TimeStep, summed_rewards: NDArray[np.float64]
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Return where a whole game ended with this step, and the scores, which count only there."""
    over = step.truncated | (step.terminated if step.game_over is None else step.game_over)
    return np.asarray(over), summed_rewards if step.game_return is None else step.game_return


def _summary(prefix: str, episodes: Sequence[tuple[float, int]]) -> dict[str, float]:
    """The mean of no episodes is left out."""
    columns: dict[str, list[float]] = {
        "return": [score for score, _ in episodes],
        "episode_length": [length for _, length in episodes if length != UNKNOWN_LENGTH],
    }
    means = {f"{prefix}/{name}": float(np.mean(rows)) for name, rows in columns.items() if rows}
    return means | {f"{prefix}/episodes": len(episodes)}
