"""Prioritized Level Replay (Jiang et al. 2021): play most where the value is furthest off."""

from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.agents.on_policy import OnPolicyConfig, advantages
from jaxrl_apdac.base.interface import LevelChooser, Rollout
from jaxrl_apdac.ops.returns import RewardScale

type _State = dict[str, Any]


def prioritized_levels(
    config: OnPolicyConfig, levels: range, *, temperature: float = 0.1, staleness: float = 0.1
) -> LevelChooser:
    """A level's score is the mean size of the advantages in its latest piece of an episode."""
    count = len(levels)

    def init() -> _State:
        return {
            "score": np.zeros(count),
            "seen": np.zeros(count, bool),
            "age": np.zeros(count, np.int64),
            "draws": np.zeros((), np.int64),
            "reward_scale": RewardScale.start(config.num_envs),
        }

    def choose(state: _State, random: np.random.Generator) -> tuple[_State, int]:
        if state["draws"] < config.num_envs:
            index = int(state["draws"]) % count
        elif not state["seen"].all():
            index = int(random.choice(np.flatnonzero(~state["seen"])))
        else:
            weights = replay_weights(state["score"], state["age"], temperature, staleness)
            index = random.choice(count, p=weights)
        age = state["age"] + 1
        age[index] = 0
        return state | {"age": age, "draws": state["draws"] + 1}, levels[index]

    @jax.jit
    def errors(scale: RewardScale, rollout: Rollout, last: Array) -> tuple[RewardScale, Array]:
        scale, advantage = advantages(config, scale, rollout, last)
        return scale, abs(advantage)

    def update(state: _State, rollout: Rollout, last_value: Array) -> _State:
        scale, error = jax.device_get(errors(state["reward_scale"], rollout, last_value))
        score, seen = state["score"].copy(), state["seen"].copy()
        ended = np.asarray(rollout.terminated) | np.asarray(rollout.truncated)
        played = np.asarray(rollout.extras["level"]) - levels.start
        for steps, env in _pieces(ended):
            level = played[steps.start, env]
            score[level], seen[level] = error[steps, env].mean(), True
        return state | {"score": score, "seen": seen, "reward_scale": scale}

    return LevelChooser(init, choose, update)


def replay_weights(
    score: NDArray[Any], age: NDArray[Any], temperature: float, staleness: float
) -> NDArray[np.float64]:
    """Mix a distribution by the rank of the score with one by the time since a level was drawn."""
    rank = 1.0 + np.argsort(np.argsort(-score, kind="stable"))
    by_rank = rank ** (-1 / temperature)
    by_age = age if age.any() else np.ones(len(age))
    return np.asarray((1 - staleness) * by_rank / by_rank.sum() + staleness * by_age / by_age.sum())


def _pieces(ended: NDArray[np.bool_]) -> list[tuple[slice, int]]:
    """Cut each environment's steps at its episodes' ends. The unfinished pieces come last."""
    finished, unfinished = [], []
    for env, column in enumerate(ended.T):
        start = 0
        for last in np.flatnonzero(column).tolist():
            finished.append((slice(start, last + 1), env))
            start = last + 1
        if start < len(column):
            unfinished.append((slice(start, None), env))
    return finished + unfinished
