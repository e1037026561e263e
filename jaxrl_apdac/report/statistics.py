"""Aggregates over games, after Agarwal et al. (2021), with stratified bootstrap intervals.

Each statistic takes one array per game, with seeds on the last axis. Games may have different
numbers of seeds; every game weighs the same regardless.
"""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.stats

from jaxrl_apdac.report.content import Floats, Interval, Spread

type Games = Sequence[Floats]


def spread(values: Sequence[float]) -> Spread | None:
    """Return the mean and, given two values or more, the sample standard deviation."""
    if not values:
        return None
    std = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return Spread(float(np.mean(values)), std, len(values))


def mean_interval(values: Sequence[float]) -> Interval:
    """Return the mean and, given two values or more, its 95% interval from Student's t."""
    middle = float(np.mean(values))
    if len(values) < 2:
        return Interval(middle)
    half = float(scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values))
    return Interval(middle, middle - half, middle + half)


def mean(games: Games) -> Floats:
    return np.asarray(np.mean([game.mean(axis=-1) for game in games], axis=0))


def median(games: Games) -> Floats:
    """Return the median of the games' means."""
    return np.asarray(np.median([game.mean(axis=-1) for game in games], axis=0))


def iqm(games: Games) -> Floats:
    """Return the interquartile mean, which is the mean of the middle half of all scores.

    Of N scores, a share ⌊N/4⌋/N of the weight is cut from each end, so with equal seed counts
    this is `scipy.stats.trim_mean(scores, 0.25)`.
    """
    scores = np.concatenate(games, axis=-1)
    sizes = np.array([game.shape[-1] for game in games])
    order = np.argsort(scores, axis=-1)
    weights = np.repeat(1 / (sizes * len(games)), sizes)[order]
    cut = sizes.sum() // 4 / sizes.sum()
    top = np.cumsum(weights, axis=-1)
    kept = np.clip(top, cut, 1 - cut) - np.clip(top - weights, cut, 1 - cut)
    return np.asarray(np.average(np.take_along_axis(scores, order, -1), axis=-1, weights=kept))


def optimality_gap(games: Games) -> Floats:
    """Return the mean shortfall from a score of 1. A score above 1 counts as 1."""
    return mean([np.maximum(1 - game, 0) for game in games])


def profile(games: Games, thresholds: Floats) -> Floats:
    """Return the share of scores above each threshold. The thresholds are the first axis."""
    return mean([np.less.outer(thresholds, game) for game in games])


def improvement(games: Games, rivals: Games) -> Floats:
    """Return the chance that a seed beats a rival's seed on a random game. A tie counts half."""
    signs = [
        np.sign(game[..., :, None] - rival[..., None, :]).mean(axis=-1)
        for game, rival in zip(games, rivals, strict=True)
    ]
    return (mean(signs) + 1) / 2


def estimate(statistic: Callable[[Games], Floats], games: Games, resamples: int) -> list[Interval]:
    """Return each value of a statistic, with its 95% percentile bootstrap interval.

    The bootstrap resamples each game's seeds. If a game has only one seed, there is no interval.
    """
    values = np.ravel(statistic(games)).tolist()
    if min(map(len, games)) < 2:
        return [Interval(value) for value in values]
    low, high = scipy.stats.bootstrap(
        tuple(games),
        lambda *samples, axis: statistic(samples),
        n_resamples=resamples,
        batch=500,
        vectorized=True,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return list(map(Interval, values, np.ravel(low).tolist(), np.ravel(high).tolist()))
