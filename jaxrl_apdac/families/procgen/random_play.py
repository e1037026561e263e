"""Random play on Procgen, as the mark that a policy must beat."""

from collections.abc import Sequence

import numpy as np

from jaxrl_apdac.envs.procgen import SPEC, Levels, Procgen
from jaxrl_apdac.training.machine import cores
from jaxrl_apdac.training.seeds import streams_for


def random_returns(levels: Levels, episodes: int) -> list[float]:
    """The returns of uniformly random actions, which are the same on every call."""
    games = Procgen(levels, streams_for(0, "random play", 0, episodes), cores())
    random, returns, live = np.random.default_rng(0), np.zeros(episodes), np.ones(episodes, bool)
    games.reset()
    while live.any():
        now = games.step(random.integers(SPEC.num_actions, size=episodes), live)
        returns[live] += now.reward[live]
        live &= ~(now.terminated | now.truncated)
    return [float(value) for value in returns]


def lead_in_standard_errors(returns: Sequence[float], others: Sequence[float]) -> float:
    """How far the first mean lies above the second, in standard errors of their difference."""
    variance = sum(np.var(sample, ddof=1) / len(sample) for sample in (returns, others))
    return float((np.mean(returns) - np.mean(others)) / np.sqrt(variance))
