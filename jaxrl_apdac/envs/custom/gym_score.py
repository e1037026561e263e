"""The score of a whole game, under wrappers that change its rewards or end it with each life."""

from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import gymnasium
from gymnasium.wrappers import RecordEpisodeStatistics

from jaxrl_apdac.envs.custom.gym_source import Env
from jaxrl_apdac.envs.custom.validation import checked_outcome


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
