"""Procgen's 16 games, through EnvPool."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.base.checks import choose
from jaxrl_apdac.base.interface import EnvSpec, InputError, TimeStep, Tree
from jaxrl_apdac.envs.episodes import episode_seed
from jaxrl_apdac.envs.pool import Pool, PoolStep, checked_choices

GAMES = (
    *("bigfish", "bossfight", "caveflyer", "chaser", "climber", "coinrun", "dodgeball"),
    *("fruitbot", "heist", "jumper", "leaper", "maze", "miner", "ninja", "plunder", "starpilot"),
)
_EXPLORATION_LEVELS = {
    "caveflyer": 1259048185,
    "climber": 1561126160,
    "coinrun": 1949448038,
    "heist": 876640971,
    "jumper": 1434825276,
    "leaper": 1318677581,
    "maze": 158988835,
    "ninja": 1123500215,
}
"""Procgen's exploration mode is one hard level of the game."""
DIFFICULTIES = {
    "easy": GAMES,
    "hard": GAMES,
    "extreme": ("chaser", "dodgeball", "leaper", "starpilot"),
    "memory": ("caveflyer", "dodgeball", "heist", "jumper", "maze", "miner"),
    "exploration": tuple(_EXPLORATION_LEVELS),
}
"""The games that offer each difficulty."""
SWITCHES = {
    "use_backgrounds": "no-backgrounds",
    "restrict_themes": "one-theme",
    "use_monochrome_assets": "monochrome",
}
"""Procgen's options for how a game looks, and the word that each adds to a run's name."""
SPEC = EnvSpec(jax.ShapeDtypeStruct((64, 64, 3), np.uint8), num_actions=15)
ALL_LEVELS = range(2**31 - 1)

_ONLY = np.zeros(1, np.int32)  # the ids in a pool of one
_ERA_STEPS = 2048  # stored checkpoints can be replayed only with this value


@dataclass(frozen=True)
class Levels:
    """The levels of a game that episodes are played on. Each draws uniformly from `numbers`."""

    game: str
    difficulty: str
    numbers: range
    switches: Mapping[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.numbers.start < self.numbers.stop <= ALL_LEVELS.stop:
            raise InputError(
                f"levels must lie from 0 to {ALL_LEVELS[-1]}, "
                f"got {self.numbers.start} to {self.numbers.stop - 1}"
            )


def choose_difficulty(game: str, given: str) -> str:
    difficulty = choose("difficulty", given, DIFFICULTIES)
    if game not in (games := DIFFICULTIES[difficulty]):
        raise InputError(f"{game} has no {difficulty} mode; only {', '.join(games)} have one")
    return difficulty


def fixed_levels(game: str, difficulty: str) -> range | None:
    """Return the levels that this difficulty prescribes, or None if the user may choose."""
    if difficulty != "exploration":
        return None
    return range(_EXPLORATION_LEVELS[game], _EXPLORATION_LEVELS[game] + 1)


class Procgen:
    """A `VectorEnv` whose `info` tags each frame with its `level` and `episode_step`.

    A game's state cannot be read out. But it follows from the pool's seed, the number of episodes
    begun and the actions of the current one, so a snapshot holds those and `restore` replays them.

    To keep that replay short, each environment's steps are divided into eras, and an episode is
    played in the pool of the era in which it begins. Each era's pool has seeds of its own.
    """

    def __init__(self, levels: Levels, streams: NDArray[np.int32], threads: int = 1) -> None:
        self._levels, self._streams, self._threads = levels, streams.tolist(), threads
        self._pools: dict[int, Pool] = {}
        self._members: list[tuple[Pool, NDArray[np.int32]]] = []  # `_regroup` fills this
        self._ids = np.arange(len(streams), dtype=np.int32)
        self._clock = np.zeros(len(streams), np.int32)  # steps taken before this episode
        self._episodes = np.zeros(len(streams), np.int32)  # episodes begun in this era
        self._lengths = np.zeros(len(streams), np.int32)
        self._actions = np.zeros((len(streams), 256), np.uint8)  # widens to the longest episode

    def reset(self) -> TimeStep:
        self._reset(self._ids, rows := self._join())
        return self._time_step(rows)

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | None = None) -> TimeStep:
        if not self._members:
            self._regroup()
        members, first_pool = self._members, self._members[0][0]
        actions = first_pool.check(actions)
        if active is not None:
            members = self._by_pool(self._ids[active])
        if len(members) == 1 and len(members[0][1]) == len(actions):
            rows = first_pool.step(actions, self._ids)
        else:
            rows = self._join((ids, pool.step(actions[ids], ids)) for pool, ids in members)
        self._record(actions, slice(None) if active is None else active)
        if moved := self._end_episodes(rows.terminated | rows.truncated):
            self._episodes[moved] = 0
            self._reset(self._ids[moved], rows)
            self._regroup()
        return self._time_step(rows)

    def snapshot(self) -> dict[str, NDArray[Any]]:
        return {
            "clock": self._clock.copy(),
            "episodes": self._episodes.copy(),
            "lengths": self._lengths.copy(),
            "actions": self._actions[:, : max(1, self._lengths.max())].copy(),
        }

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        """Replay the games."""
        episodes, lengths = snapshot["episodes"], snapshot["lengths"]
        self._clock[:] = snapshot["clock"]
        rows, rounds = self._join(), int(episodes.max() + lengths.max())
        for episode in range(episodes.max()):
            self._reset(self._ids[episodes > episode], rows)
            progress(episode / rounds)
        for step in range(lengths.max()):
            playing = lengths > step
            for pool, ids in self._by_pool(self._ids[playing]):
                actions = snapshot["actions"][ids, step].astype(np.int32)
                _write_rows(rows, ids, pool.step(actions, ids))
            self._record(snapshot["actions"][:, step], playing)
            self._end_episodes((rows.terminated | rows.truncated) & playing)
            progress((episodes.max() + step) / rounds)
        self._regroup()
        return self._time_step(rows)

    def _eras(self) -> NDArray[np.int32]:
        return self._clock // _ERA_STEPS

    def _pool(self, era: int) -> Pool:
        if era not in self._pools:
            seeds = [episode_seed(stream, era) if era else stream for stream in self._streams]
            self._pools[era] = _new_pool(self._levels, seeds, self._threads)
        return self._pools[era]

    def _by_pool(self, ids: NDArray[np.int32]) -> list[tuple[Pool, NDArray[np.int32]]]:
        eras = self._eras()[ids]
        return [(self._pool(era), ids[eras == era]) for era in np.unique(eras).tolist()]

    def _regroup(self) -> None:
        """Note who plays in which pool, and close the pools of eras that everyone has left."""
        self._members = self._by_pool(self._ids)
        self._pools = {era: pool for era, pool in self._pools.items() if era in self._eras()}

    def _reset(self, ids: NDArray[np.int32], rows: PoolStep) -> None:
        """Begin episodes, and write their first frames and levels into `rows`."""
        self._episodes[ids] += 1
        self._lengths[ids] = 0
        for pool, part_ids in self._by_pool(ids):
            first = pool.reset(part_ids)
            _write_rows((rows.obs, rows.info), part_ids, (first.obs, first.info))

    def _record(self, actions: NDArray[Any], stepped: NDArray[np.bool_] | slice) -> None:
        if self._lengths.max() == self._actions.shape[1]:
            self._actions = np.pad(self._actions, ((0, 0), (0, self._actions.shape[1])))
        self._actions[self._ids[stepped], self._lengths[stepped]] = actions[stepped]
        self._lengths[stepped] += 1

    def _end_episodes(self, ended: NDArray[np.bool_]) -> list[int]:
        """Count the episodes that have ended, and return the environments that change era."""
        moved = []
        for env in ended.nonzero()[0].tolist():
            began, length = int(self._clock[env]), int(self._lengths[env])
            self._clock[env] = began + length
            self._episodes[env] += 1
            self._actions[env] = self._lengths[env] = 0
            if (began + length) // _ERA_STEPS > began // _ERA_STEPS:
                moved.append(env)
        return moved

    def _join(self, parts: Iterable[tuple[NDArray[np.int32], PoolStep]] = ()) -> PoolStep:
        """Join the results of several pools into one batch, with zeros in all other rows."""
        n = len(self._ids)
        obs, level = np.zeros((n, *SPEC.obs.shape), np.uint8), np.zeros(n, np.int32)
        ends = np.zeros((2, n), bool)
        rows = PoolStep(obs, np.zeros(n, np.float32), ends[0], ends[1], {"level_seed": level})
        for ids, part in parts:
            _write_rows(rows, ids, part)
        return rows

    def _time_step(self, rows: PoolStep) -> TimeStep:
        info = {"level": rows.info["level_seed"], "episode_step": self._lengths.copy()}
        return TimeStep(rows.obs, rows.reward, rows.terminated, rows.truncated, info)


class ChosenLevels:
    """Procgen, with each episode on the level that `choose` names for its row as it begins.

    EnvPool fixes the levels of a pool, so each episode has a pool of its own.
    """

    def __init__(
        self, levels: Levels, streams: NDArray[np.int32], choose: Callable[[int], int]
    ) -> None:
        self._levels, self._choose, self._rows = levels, choose, range(len(streams))
        self._pools: dict[int, Pool] = {}
        self._playing = np.zeros(len(streams), np.int32)
        self._actions: list[list[int]] = [[] for _ in streams]

    def reset(self) -> TimeStep:
        return self._time_step([self._begin(row, self._choose(row)) for row in self._rows])

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | None = None) -> TimeStep:
        actions = checked_choices(actions, len(self._rows), SPEC.num_actions)
        for row in self._rows:
            self._pools[row].send(actions[row : row + 1], _ONLY)
            self._actions[row].append(actions[row])
        steps = []
        for row in self._rows:
            obs, reward, done, truncated, _ = self._pools[row].receive()
            if done[0] or truncated[0]:
                obs = self._begin(row, self._choose(row)).obs
            steps.append(PoolStep(obs, reward, done & ~truncated, truncated, {}))
        return self._time_step(steps)

    def snapshot(self) -> dict[str, NDArray[Any]]:
        lengths = self._lengths()
        actions = np.zeros((len(lengths), max(1, int(lengths.max()))), np.uint8)
        for row, played in enumerate(self._actions):
            actions[row, : len(played)] = played
        return {"levels": self._playing.copy(), "lengths": lengths, "actions": actions}

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        steps = []
        for row in self._rows:
            progress(row / len(self._rows))
            steps.append(self._begin(row, int(snapshot["levels"][row])))
            self._actions[row] = snapshot["actions"][row, : snapshot["lengths"][row]].tolist()
            for action in self._actions[row]:
                steps[row] = self._pools[row].step(np.array([action], np.int32), _ONLY)
        return self._time_step(steps)

    def _begin(self, row: int, level: int) -> PoolStep:
        if not isinstance(level, Integral) or int(level) not in self._levels.numbers:
            raise InputError(
                f"the level chooser must name a training level, in {self._levels.numbers}, "
                f"but it gave {level!r}"
            )
        self._pools[row] = _new_pool(replace(self._levels, numbers=range(level, level + 1)), [0], 1)
        self._playing[row], self._actions[row] = level, []
        return self._pools[row].reset(_ONLY)

    def _lengths(self) -> NDArray[np.int32]:
        return np.array(list(map(len, self._actions)), np.int32)

    def _time_step(self, steps: list[PoolStep]) -> TimeStep:
        obs, reward, terminated, truncated = (
            np.concatenate([x[i] for x in steps]) for i in range(4)
        )
        info = {"level": self._playing.copy(), "episode_step": self._lengths()}
        return TimeStep(obs, reward, terminated, truncated, info)


def _new_pool(levels: Levels, seeds: list[int], threads: int) -> Pool:
    mode = "hard" if levels.difficulty == "exploration" else levels.difficulty
    return Pool(
        f"{levels.game.capitalize()}{mode.capitalize()}-v0",
        ("level_seed",),
        len(seeds),
        threads,
        env_seed=seeds,
        start_level=levels.numbers.start,
        num_levels=len(levels.numbers),
        channel_first=False,
        **levels.switches,
    )


def _write_rows(whole: Tree, ids: NDArray[np.int32], rows: Tree) -> None:
    for column, part in zip(jax.tree.leaves(whole), jax.tree.leaves(rows), strict=True):
        column[ids] = part
