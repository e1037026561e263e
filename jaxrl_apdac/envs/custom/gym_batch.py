"""Gymnasium environments, stepped one after another, as a `VectorEnv`."""

import warnings
import weakref
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, Protocol

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.envs.custom.gym_source import Source
from jaxrl_apdac.envs.custom.validation import checked_outcome
from jaxrl_apdac.envs.episodes import Clock, Rows, Snapshot, episode_seed
from jaxrl_apdac.interface import InputError, TimeStep, Tree


class Translator(Protocol):
    """What stands between an agent and one kind of environment."""

    @property
    def blank_action(self) -> NDArray[Any]:
        """Zeros with the shape and dtype of one of the agent's actions."""

    def check(self, actions: Any, count: int) -> NDArray[Any]:
        """The agent's actions for `count` environments, in an array of their own."""

    def action(self, action: NDArray[Any]) -> Any:
        """One of those, as the environment takes it."""

    def observation(self, given: Any) -> Tree:
        """One checked observation, as the agent takes it."""

    def info(self, seeds: NDArray[np.int32], steps: NDArray[np.int32]) -> Snapshot: ...


class GymBatch:
    """Each episode is reset with a seed made from its stream and number.

    An environment's state cannot be read out, so a snapshot holds the actions of the current
    episodes and `restore` replays them. The environments close when the batch is dropped.
    """

    def __init__(self, source: Source, translator: Translator, clock: Clock, limit: int) -> None:
        self._source, self._translator, self._limit = source, translator, limit
        self._streams, self._episodes = clock.stream, clock.episode.copy()
        self._seeds = np.zeros_like(clock.stream)
        self._actions: list[list[NDArray[Any]]] = [[] for _ in clock.stream]
        self._obs: list[Tree] = [None] * len(clock.stream)
        with ExitStack() as stack:
            self._envs = [stack.enter_context(source.make()) for _ in clock.stream]
            if len({id(env.unwrapped) for env in self._envs}) < len(self._envs):
                raise InputError("the factory must make a new environment each time it is called")
            self.close = weakref.finalize(self, stack.pop_all().close)

    def reset(self) -> TimeStep:
        for row in range(len(self._envs)):
            self._begin(row)
        return self._time_step(*self._no_outcome())

    def step(self, actions: NDArray[Any], active: Rows | None = None) -> TimeStep:
        actions = self._translator.check(actions, len(self._envs))
        reward, terminated, truncated = self._no_outcome()
        last = {}
        for row in range(len(actions)) if active is None else np.flatnonzero(active).tolist():
            reward[row], terminated[row], truncated[row] = self._advance(row, actions[row])
            if truncated[row]:
                last[row] = self._obs[row]
            if terminated[row] or truncated[row]:
                self._begin(row, skip=1)
        step = self._time_step(reward, terminated, truncated)
        if not last:
            return step
        return step._replace(final_obs=_stack([last.get(*row) for row in enumerate(self._obs)]))

    def snapshot(self) -> Snapshot:
        lengths, blank = self._lengths(), self._translator.blank_action
        actions = np.zeros((len(lengths), max(1, int(lengths.max())), *blank.shape), blank.dtype)
        for row in np.flatnonzero(lengths):
            actions[row, : lengths[row]] = self._actions[row]
        return {
            "episodes": self._episodes.copy(),
            "lengths": lengths,
            "actions": actions,
            "checksums": np.array(list(map(_checksum, self._obs)), np.uint32),
        }

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        """Where a replay does not lead to the saved observation, the next episode begins.

        Those rows are `truncated`: nothing joins their observation to the one before.
        """
        self._episodes = np.array(snapshot["episodes"], np.int32)
        reward, terminated, restarted = self._no_outcome()
        for row, length in enumerate(snapshot["lengths"]):
            progress(row / len(self._envs))
            self._begin(row)
            script = np.array(snapshot["actions"][row, :length])
            ended = any(any(self._advance(row, action)[1:]) for action in script)
            if ended or _checksum(self._obs[row]) != snapshot["checksums"][row]:
                restarted[row] = True
                self._begin(row, skip=1)
        if restarted.any():
            warnings.warn(
                f"{self._source.name} does not repeat an episode from its seed and actions, "
                "so the run resumes with new episodes, and not exactly",
                stacklevel=1,
            )
        return self._time_step(reward, terminated, restarted)

    def _begin(self, row: int, skip: int = 0) -> None:
        self._episodes[row] += skip
        self._seeds[row] = seed = episode_seed(self._streams[row], self._episodes[row])
        self._actions[row] = []
        self._see(row, _unpack(self._envs[row].reset(seed=seed), "reset", "observation info")[0])

    def _advance(self, row: int, action: NDArray[Any]) -> tuple[float, bool, bool]:
        result = self._envs[row].step(self._translator.action(action))
        obs, *outcome, _ = _unpack(result, "step", "observation reward terminated truncated info")
        reward, (terminated, truncated) = checked_outcome(*outcome)
        self._see(row, obs)
        self._actions[row].append(action.copy())
        if len(self._actions[row]) >= self._limit and not (terminated or truncated):
            truncated = True
            if not self._source.has_time_limit:
                warnings.warn(
                    f"{self._source.name} has no time limit, so its episodes are cut after "
                    f"{self._limit:,} steps; set one with max_episode_steps or TimeLimit",
                    stacklevel=1,
                )
        return reward, terminated, truncated and not terminated

    def _see(self, row: int, obs: Any) -> None:
        # Copied, since an environment may draw its next observation into the same buffer.
        self._obs[row] = jax.tree.map(np.array, self._translator.observation(obs))

    def _lengths(self) -> NDArray[np.int32]:
        return np.array(list(map(len, self._actions)), np.int32)

    def _no_outcome(self) -> tuple[NDArray[np.float32], Rows, Rows]:
        count = len(self._envs)
        return np.zeros(count, np.float32), np.zeros(count, bool), np.zeros(count, bool)

    def _time_step(
        self, reward: NDArray[np.float32], terminated: Rows, truncated: Rows
    ) -> TimeStep:
        obs, info = _stack(self._obs), self._translator.info(self._seeds.copy(), self._lengths())
        return TimeStep(obs, reward, terminated, truncated, info, obs)


def try_out(source: Source, translator: Translator) -> None:
    """Take one step, so that most faults show before a run writes anything."""
    streams, zeros = np.arange(2, dtype=np.int32), np.zeros(2, np.int32)
    batch = GymBatch(source, translator, Clock(streams, zeros, zeros), source.time_limit)
    try:
        batch.reset()
        batch.step(np.stack([translator.blank_action] * 2))
    finally:
        batch.close()


def _unpack(result: Any, method: str, parts: str) -> tuple[Any, ...]:
    if not isinstance(result, tuple) or len(result) != len(parts.split()):
        got = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
        raise InputError(f"{method} must return ({', '.join(parts.split())}), got {got}")
    return result


def _stack(rows: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)


def _checksum(obs: Tree) -> int:
    return zlib.crc32(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(obs)))
