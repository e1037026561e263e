"""Learning curves: smoothed one seed at a time, then averaged over seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]

_POINTS = 300


class Curve(NamedTuple):
    steps: Floats
    """The steps at which there is a value, in strictly increasing order."""
    values: Floats


class Band(NamedTuple):
    """Several seeds' curves, summarised at each of `steps`."""

    steps: Floats
    mean: Floats
    std: Floats
    """The sample standard deviation. It is NaN where there is only one seed."""
    complete: NDArray[np.bool_]
    """Whether every seed has data at each step."""
    minimum: Floats
    maximum: Floats


def smooth(curve: Curve, window: float) -> Curve:
    """Replace each point by the mean of those at most `window` steps before it, and itself."""
    first = np.searchsorted(curve.steps, curve.steps - window)
    end = np.arange(1, len(first) + 1)
    total = np.concatenate([[0.0], np.cumsum(curve.values)])
    return Curve(curve.steps, (total[end] - total[first]) / (end - first))


def band(curves: Sequence[Curve]) -> Band:
    """Summarise the seeds' curves. Each is interpolated between its points, but never extended."""
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))
    ends = np.concatenate([curve.steps[[0, -1]] for curve in curves])
    steps = np.union1d(steps[:: -(-len(steps) // _POINTS)], ends)
    values = np.array([np.interp(steps, *curve, left=np.nan, right=np.nan) for curve in curves])
    seeds = np.isfinite(values).sum(axis=0)
    mean = np.nanmean(values, axis=0)
    squares = np.nansum((values - mean) ** 2, axis=0)
    std = np.sqrt(squares / np.where(seeds > 1, seeds - 1, np.nan))
    return Band(steps, mean, std, seeds == len(curves), np.nanmin(values, 0), np.nanmax(values, 0))
