"""Batches of Gymnasium environments, which report the score of a whole game under any wrappers."""

import warnings
import weakref
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Protocol
from unittest import mock

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import RecordEpisodeStatistics
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import EnvSpec, InputError, TimeStep, Tree
from jaxrl_apdac.envs.custom.gym_images import Images
from jaxrl_apdac.envs.custom.gym_source import Env, Factory, Source, open_source, wrap_in
from jaxrl_apdac.envs.custom.validation import checked_outcome
from jaxrl_apdac.envs.episodes import Clock, Rows, Snapshot, episode_seed
from jaxrl_apdac.envs.wrappers import InProcesses

_LONGEST_GAME = 200_000
"""After this many steps a lost life ends the game, so that evaluation always ends."""


def recorded_score(env: Env, info: Mapping[str, Any]) -> float | None:
    """Return the game's score as an episode ends, or None if the environment records none."""
    if _reports_a_game(info):
        return checked_outcome(info["episode"]["r"])[0]
    # The recorder does not report a game that a wrapper outside it has ended.
    recorder = _innermost_recorder(env)
    return None if recorder is None else checked_outcome(recorder.episode_returns)[0]


def survives_reset(env: Env, info: Mapping[str, Any], reset: Callable[[], None]) -> bool:
    """Call `reset` after a termination, and say whether the same game goes on.

    It does after a lost life, when the wrapper that ended the episode keeps the reset from it.
    """
    recorder = _innermost_recorder(env)
    if _reports_a_game(info) or (recorder is None and "lives" not in info):
        reset()
        return False
    core = env.unwrapped
    game = recorder or core
    with mock.patch.object(game, "reset", wraps=game.reset) as reset_of_game:
        reset()
    return env.unwrapped is core and not reset_of_game.called


def _reports_a_game(info: Mapping[str, Any]) -> bool:
    return isinstance(info.get("episode"), Mapping) and "r" in info["episode"]


def _innermost_recorder(env: Env) -> RecordEpisodeStatistics[Any, Any] | None:
    found = None
    while isinstance(env, gymnasium.Wrapper):
        found, env = env if isinstance(env, RecordEpisodeStatistics) else found, env.env
    return found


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


class _Outcome(NamedTuple):
    """One environment's part of a `TimeStep`."""

    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    final_obs: Tree = None
    game_return: float | None = None
    """The score, if a whole game ended."""


class _Instance:
    """One environment, and the game that it is playing. A game has one episode, or one a life."""

    def __init__(
        self, env: Env, source: Source, translator: Translator, stream: int, number: int
    ) -> None:
        self._env, self._source, self._translator, self._stream = env, source, translator, stream
        self.number = number
        """How many games came before this one."""
        self.actions: list[NDArray[Any]] = []
        """The actions of the game so far."""
        self.obs: Tree = None
        self.seed, self._summed_rewards, self._episode_steps = 0, 0.0, 0

    def begin(self, number: int) -> None:
        self._reset(number)
        self._count_as_new(number)

    def step(self, action: NDArray[Any]) -> _Outcome:
        """Take a step, and reset the environment if that ends an episode."""
        result = self._env.step(self._translator.action(action))
        obs, *ends, info = _unpack(result, "step", "observation reward terminated truncated info")
        reward, (terminated, truncated) = checked_outcome(*ends)
        self._store(obs)
        self.actions.append(action.copy())
        self._summed_rewards += float(np.float32(reward))
        self._episode_steps += 1
        if not (terminated or truncated or self._is_out_of_time()):
            return _Outcome(reward)

        info, last_obs = info if isinstance(info, Mapping) else {}, self.obs
        recorded, reset = recorded_score(self._env, info), partial(self._reset, self.number + 1)
        if truncated or not terminated or len(self.actions) >= _LONGEST_GAME:
            reset()
        elif survives_reset(self._env, info, reset):
            return _Outcome(reward, terminated)
        score = self._summed_rewards if recorded is None else recorded
        self._count_as_new(self.number + 1)
        return _Outcome(reward, terminated, not terminated, last_obs, score)

    def _is_out_of_time(self) -> bool:
        name, limit = self._source.name, self._source.time_limit
        if self._episode_steps >= limit and not self._source.has_time_limit:
            warnings.warn(
                f"{name} has no time limit, so its episodes are cut after {limit:,} steps; "
                "set one with max_episode_steps or TimeLimit",
                stacklevel=1,
            )
        return self._episode_steps >= limit

    def _reset(self, number: int) -> None:
        result = self._env.reset(seed=episode_seed(self._stream, number))
        self._store(_unpack(result, "reset", "observation info")[0])
        self._episode_steps = 0

    def _count_as_new(self, number: int) -> None:
        self.number, self.seed = number, episode_seed(self._stream, number)
        self.actions, self._summed_rewards = [], 0.0

    def _store(self, obs: Any) -> None:
        # It is copied because an environment may draw its next observation into the same buffer.
        self.obs = jax.tree.map(np.array, self._translator.observation(obs))


class GymBatch:
    """A batch of environments that seeds each game from its stream and its number.

    An environment's state cannot be read out, so a snapshot holds the actions of the current
    games and `restore` replays them. The environments close when the batch is dropped.
    """

    def __init__(self, source: Source, translator: Translator, clock: Clock) -> None:
        self._name, self._translator = source.name, translator
        with ExitStack() as stack:
            envs = [stack.enter_context(source.make()) for _ in clock.stream]
            if len({id(env.unwrapped) for env in envs}) < len(envs):
                raise InputError("the factory must make a new environment each time it is called")
            self.close = weakref.finalize(self, stack.pop_all().close)
        self._rows = [
            _Instance(env, source, translator, int(stream), int(number))
            for env, stream, number in zip(envs, clock.stream, clock.episode, strict=True)
        ]

    def reset(self) -> TimeStep:
        for row in self._rows:
            row.begin(row.number)
        return self._time_step([_Outcome()] * len(self._rows))

    def step(self, actions: NDArray[Any], active: Rows | None = None) -> TimeStep:
        actions = self._translator.check(actions, len(self._rows))
        outcomes = [
            row.step(actions[index]) if active is None or active[index] else _Outcome()
            for index, row in enumerate(self._rows)
        ]
        return self._time_step(outcomes)

    def snapshot(self) -> Snapshot:
        lengths, blank = self._lengths(), self._translator.blank_action
        actions = np.zeros((len(lengths), max(1, int(lengths.max())), *blank.shape), blank.dtype)
        for index in np.flatnonzero(lengths):
            actions[index, : lengths[index]] = self._rows[index].actions
        return {
            "episodes": np.array([row.number for row in self._rows], np.int32),
            "lengths": lengths,
            "actions": actions,
            "checksums": np.array([_checksum(row.obs) for row in self._rows], np.uint32),
        }

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        """Replay each game. If that misses the saved observation, begin the next game.

        Such rows are marked `truncated`, so that no transition joins the two games.
        """
        outcomes = []
        for index, row in enumerate(self._rows):
            progress(index / len(self._rows))
            row.begin(int(snapshot["episodes"][index]))
            saved_actions = np.array(snapshot["actions"][index, : snapshot["lengths"][index]])
            ended = any(row.step(action).game_return is not None for action in saved_actions)
            strayed = not ended and _checksum(row.obs) != snapshot["checksums"][index]
            if strayed:
                row.begin(row.number + 1)
            outcomes.append(_Outcome(truncated=ended or strayed, final_obs=row.obs))
        if any(outcome.truncated for outcome in outcomes):
            warnings.warn(
                f"{self._name} does not repeat an episode from its seed and actions, "
                "so the run resumes with new episodes, and not exactly",
                stacklevel=1,
            )
        return self._time_step(outcomes)

    def _lengths(self) -> NDArray[np.int32]:
        return np.array([len(row.actions) for row in self._rows], np.int32)

    def _time_step(self, outcomes: list[_Outcome]) -> TimeStep:
        reward, terminated, truncated, last_obs, scores = zip(*outcomes, strict=True)
        frames = [row.obs for row in self._rows]
        obs = final_obs = _stack(frames)
        if any(truncated):
            choices = zip(truncated, last_obs, frames, strict=True)
            final_obs = _stack([last if cut else frame for cut, last, frame in choices])
        seeds = np.array([row.seed for row in self._rows], np.int32)
        return TimeStep(
            obs,
            np.array(reward, np.float32),
            np.array(terminated, bool),
            np.array(truncated, bool),
            self._translator.info(seeds, self._lengths()),
            final_obs,
            game_over=np.array([score is not None for score in scores]),
            game_return=np.array([score or 0.0 for score in scores]),
        )


def open_batch(
    source: Source, translator: Translator, clock: Clock, *, subprocesses: bool
) -> GymBatch | InProcesses:
    if not subprocesses:
        return GymBatch(source, translator, clock)
    rows = [Clock(*(x[i : i + 1] for x in clock)) for i in range(len(clock.stream))]
    return InProcesses([partial(GymBatch, source, translator, row) for row in rows])


def try_out(source: Source, translator: Translator, count: int = 1) -> None:
    """Take one step, so that most faults show before a run writes anything."""
    batch = GymBatch(source, translator, Clock.start(range(count)))
    try:
        batch.reset()
        batch.step(np.stack([translator.blank_action] * count))
    finally:
        batch.close()


def check_shares_a_process(source: Source, translator: Translator) -> None:
    """Training opens several environments at once, and not on the main thread."""
    try:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(try_out, source, translator, 2).result()
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{source.name} works alone, but not beside a second one on another thread. Give each "
            f"a process with subprocesses=True, or --subprocesses. It raised {error!r}"
        ) from error


def _unpack(result: Any, method: str, parts: str) -> tuple[Any, ...]:
    if not isinstance(result, tuple) or len(result) != len(parts.split()):
        got = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
        raise InputError(f"{method} must return ({', '.join(parts.split())}), got {got}")
    return result


def _stack(rows: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)


def _checksum(obs: Tree) -> int:
    return zlib.crc32(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(obs)))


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

    def make(
        self, streams: NDArray[np.int32], subprocesses: bool = False
    ) -> GymBatch | InProcesses:
        clock = Clock.start(streams)
        return open_batch(self._source, self._translator, clock, subprocesses=subprocesses)

    def check_shares_a_process(self) -> None:
        check_shares_a_process(self._source, self._translator)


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
