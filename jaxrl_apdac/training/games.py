"""The environments of seeds that train together, and the scores of their games."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.interface import MakeEnv, TimeStep
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.training.seeds import streams_for
from jaxrl_apdac.training.status import Tick

OWN = ("streams", "returns")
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
        self._finished: list[list[float]] = [[] for _ in seeds]
        arrays = {name: _join(saved, name) for name in set().union(*saved)} if saved else {}
        restored = bool(arrays.keys() - set(OWN))
        if restored:
            self._streams, self._returns = (arrays.pop(name) for name in OWN)
        else:
            self._streams = np.concatenate([streams_for(s, "train", step, num_envs) for s in seeds])
            self._returns = np.zeros(len(self._streams))
        self._env = make_env(self._streams)
        self.now = self._env.restore(arrays, tick) if restored else self._env.reset()
        self.begun = self.now.truncated if restored else np.ones(len(self._streams), bool)
        """The environments that have begun anew, and do not go on from a snapshot."""
        self._returns = np.where(self.begun, 0, self._returns)

    def step(self, actions: NDArray[Any]) -> TimeStep:
        self.now = now = self._env.step(actions)
        self._returns = self._returns + now.reward
        ended = now.terminated | now.truncated
        for row in np.flatnonzero(ended if now.game_over is None else now.game_over):
            self._finished[row // self._num_envs].append(float(self._returns[row]))
            self._returns[row] = 0
        return now

    def report(self, prefix: str) -> list[dict[str, float]]:
        """For each seed, the games that ended since the last report."""
        finished, self._finished = self._finished, [[] for _ in self._finished]
        return [
            ({f"{prefix}/return": float(np.mean(returns))} if returns else {})
            | {f"{prefix}/episodes": len(returns)}
            for returns in finished
        ]

    def snapshot(self) -> list[Named]:
        arrays = self._env.snapshot() | {"streams": self._streams, "returns": self._returns}
        starts = range(0, len(self._streams), self._num_envs)
        return [jax.tree.map(lambda x, i=i: x[i : i + self._num_envs], arrays) for i in starts]


def _join(saved: Sequence[Named], name: str) -> NDArray[Any]:
    """Every seed's rows, padded with zeros where their lengths differ.

    A seed whose checkpoint is older than the array has only zeros.
    """
    blank = np.zeros_like(next(own[name] for own in saved if name in own))
    parts = [own.get(name, blank) for own in saved]
    shapes = np.array([part.shape for part in parts])
    gaps = [[(0, int(n)) for n in gap] for gap in shapes.max(0) - shapes]
    return np.concatenate([np.pad(part, gap) for part, gap in zip(parts, gaps, strict=True)])
