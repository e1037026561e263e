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
    """Converts actions and observations between an agent and one kind of environment."""

    @property
    def blank_action(self) -> NDArray[Any]:
        """An action of zeros, with the shape and dtype that the agent uses."""

    def check(self, actions: Any, count: int) -> NDArray[Any]:
        """Check the agent's actions for `count` environments, and return them in a new array."""

    def action(self, action: NDArray[Any]) -> Any:
        """Convert one checked action to the form that the environment takes."""

    def observation(self, given: Any) -> Tree:
        """Check one observation, and convert it to the form that the agent takes."""

    def info(self, seeds: NDArray[np.int32], steps: NDArray[np.int32]) -> Snapshot: ...


class GymBatch:
    """A batch of environments that seeds each episode from its stream and its number.

    An environment's state cannot be read out, so a snapshot holds the actions of the current
    episodes and `restore` replays them. The environments close when the batch is dropped.
    """

    def __init__(self, source: Source, translator: Translator, clock: Clock, limit: int) -> None:
        self._source, self._translator, self._time_limit = source, translator, limit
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
        final_obs = {}
        for row in range(len(actions)) if active is None else np.flatnonzero(active).tolist():
            reward[row], terminated[row], truncated[row] = self._advance(row, actions[row])
            if truncated[row]:
                final_obs[row] = self._obs[row]
            if terminated[row] or truncated[row]:
                self._begin(row, skip=1)
        step = self._time_step(reward, terminated, truncated)
        if not final_obs:
            return step
        rows = [final_obs.get(row, obs) for row, obs in enumerate(self._obs)]
        return step._replace(final_obs=_stack(rows))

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
        """Replay each episode. If that misses the saved observation, begin the next episode.

        Such rows are marked `truncated`, so that no transition joins the two episodes.
        """
        self._episodes = np.array(snapshot["episodes"], np.int32)
        reward, terminated, restarted = self._no_outcome()
        for row, length in enumerate(snapshot["lengths"]):
            progress(row / len(self._envs))
            self._begin(row)
            saved_actions = np.array(snapshot["actions"][row, :length])
            ended = any(any(self._advance(row, action)[1:]) for action in saved_actions)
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
        obs, _ = _unpack(self._envs[row].reset(seed=seed), "reset", "observation info")
        self._store_obs(row, obs)

    def _advance(self, row: int, action: NDArray[Any]) -> tuple[float, bool, bool]:
        result = self._envs[row].step(self._translator.action(action))
        obs, *outcome, _ = _unpack(result, "step", "observation reward terminated truncated info")
        reward, (terminated, truncated) = checked_outcome(*outcome)
        self._store_obs(row, obs)
        self._actions[row].append(action.copy())
        if len(self._actions[row]) >= self._time_limit and not (terminated or truncated):
            truncated = True
            if not self._source.has_time_limit:
                warnings.warn(
                    f"{self._source.name} has no time limit, so its episodes are cut after "
                    f"{self._time_limit:,} steps; set one with max_episode_steps or TimeLimit",
                    stacklevel=1,
                )
        return reward, terminated, truncated and not terminated

    def _store_obs(self, row: int, obs: Any) -> None:
        # It is copied because an environment may draw its next observation into the same buffer.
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
    batch = GymBatch(source, translator, Clock.start([0, 1]), source.time_limit)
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
