"""Procgen's 16 games, through EnvPool."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.envs.pool import Pool, PoolStep
from jaxrl_apdac.interface import EnvSpec, InputError, TimeStep

GAMES = (
    *("bigfish", "bossfight", "caveflyer", "chaser", "climber", "coinrun", "dodgeball"),
    *("fruitbot", "heist", "jumper", "leaper", "maze", "miner", "ninja", "plunder", "starpilot"),
)
DIFFICULTIES = ("easy", "hard")
SPEC = EnvSpec(jax.ShapeDtypeStruct((64, 64, 3), np.uint8), num_actions=15)
ALL_LEVELS = range(2**31 - 1)


@dataclass(frozen=True)
class Levels:
    """Where episodes come from: each is a uniform draw from `numbers`."""

    game: str
    difficulty: str
    numbers: range

    def __post_init__(self) -> None:
        if not 0 <= self.numbers.start < self.numbers.stop <= ALL_LEVELS.stop:
            raise InputError(
                f"levels must lie from 0 to {ALL_LEVELS[-1]}, "
                f"got {self.numbers.start} to {self.numbers.stop - 1}"
            )


class Procgen:
    """A `VectorEnv` whose `info` tags each frame with its `level` and `episode_step`.

    A game's state cannot be read out. But it follows from the stream, the number of episodes
    begun and the actions of the current one, so a snapshot holds those and `restore` replays them.
    """

    def __init__(self, levels: Levels, streams: NDArray[np.int32], threads: int = 1) -> None:
        self._pool = Pool(
            f"{levels.game.capitalize()}{levels.difficulty.capitalize()}-v0",
            ("level_seed",),
            len(streams),
            threads,
            env_seed=streams.tolist(),
            start_level=levels.numbers.start,
            num_levels=len(levels.numbers),
            channel_first=False,
        )
        self._episodes = np.zeros(len(streams), np.int32)
        self._lengths = np.zeros(len(streams), np.int32)
        self._actions = np.zeros((len(streams), 256), np.uint8)  # widens to the longest episode

    def reset(self) -> TimeStep:
        return self._tag(self._reset(self._pool.ids))

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | None = None) -> TimeStep:
        rows = self._pool.step_all(actions, active)
        ids = self._pool.ids if active is None else self._pool.ids[active]
        self._record(np.asarray(actions)[ids], ids, (rows.terminated | rows.truncated)[ids])
        return self._tag(rows)

    def snapshot(self) -> dict[str, NDArray[Any]]:
        return {
            "episodes": self._episodes.copy(),
            "lengths": self._lengths.copy(),
            "actions": self._actions[:, : max(1, self._lengths.max())].copy(),
        }

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        episodes, lengths = snapshot["episodes"], snapshot["lengths"]
        rows, rounds = self._blank(), int(episodes.max() + lengths.max())
        for episode in range(episodes.max()):
            ids = self._pool.ids[episodes > episode]
            _place(rows, ids, self._reset(ids))
            progress(episode / rounds)
        for step in range(lengths.max()):
            ids = self._pool.ids[lengths > step]
            actions = snapshot["actions"][ids, step].astype(np.int32)
            _place(rows, ids, self._pool.step(actions, ids))
            self._record(actions, ids, (rows.terminated | rows.truncated)[ids])
            progress((episodes.max() + step) / rounds)
        return self._tag(rows)

    def _reset(self, ids: NDArray[np.int32]) -> PoolStep:
        self._episodes[ids] += 1
        self._lengths[ids] = 0
        return self._pool.reset(ids)

    def _record(
        self, actions: NDArray[Any], ids: NDArray[np.int32], ended: NDArray[np.bool_]
    ) -> None:
        if self._lengths.max() == self._actions.shape[1]:
            self._actions = np.pad(self._actions, ((0, 0), (0, self._actions.shape[1])))
        self._actions[ids, self._lengths[ids]] = actions
        self._episodes[ids] += ended
        self._actions[ids[ended]] = 0
        self._lengths[ids] = np.where(ended, 0, self._lengths[ids] + 1)

    def _blank(self) -> PoolStep:
        n = len(self._pool.ids)
        obs, level = np.zeros((n, *SPEC.obs.shape), np.uint8), np.zeros(n, np.int32)
        ends = np.zeros((2, n), bool)
        return PoolStep(obs, np.zeros(n, np.float32), ends[0], ends[1], {"level_seed": level})

    def _tag(self, rows: PoolStep) -> TimeStep:
        info = {"level": rows.info["level_seed"], "episode_step": self._lengths.copy()}
        return TimeStep(rows.obs, rows.reward, rows.terminated, rows.truncated, info)


def _place(whole: PoolStep, ids: NDArray[np.int32], rows: PoolStep) -> None:
    for column, part in zip(jax.tree.leaves(whole), jax.tree.leaves(rows), strict=True):
        column[ids] = part
