"""Scoring a pixel agent on several sets, and measuring where it looks meanwhile."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.interface import TimeStep, Tree
from jaxrl_apdac.runs.schema import Row, Scores
from jaxrl_apdac.training.evaluate import Episodes
from jaxrl_apdac.training.seeds import Batching
from jaxrl_apdac.training.status import Tick, in_parts


class AttentionMeter:
    """Averages the attention by region, over every few frames of each episode from its first."""

    def __init__(
        self,
        measure: Callable[[Tree, Tree], tuple[Array, Array]],
        weights: Sequence[Tree],
        regions: Sequence[str],
        every: int,
    ) -> None:
        """`measure` returns the summed attention and the pixel count, as (frame, region)."""
        self._measure, self._weights, self._regions, self._every = measure, weights, regions, every
        self._totals = np.zeros((len(weights), 2, len(regions)))

    def watch(self, step: TimeStep, live: NDArray[np.bool_]) -> None:
        if step.info["time"][live][0] % self._every == 0:
            rows = Batching("map").split((step.obs, live), len(self._weights))
            for totals, weights, (obs, mask) in zip(self._totals, self._weights, rows, strict=True):
                totals += np.array(self._measure(weights, obs))[:, mask].sum(1)

    def means(self, index: int) -> dict[str, float]:
        regions = zip(self._regions, *self._totals[index].tolist(), strict=True)
        return {region: total / pixels for region, total, pixels in regions if pixels}


def score_sets(
    names: Sequence[str],
    play: Callable[..., Episodes],
    new_meter: Callable[[], AttentionMeter] | None,
    tick: Tick,
) -> list[Scores]:
    """Return each seed's `scores.json`, without the step. `play` takes a set's name and hooks."""
    scores: defaultdict[int, Scores] = defaultdict(lambda: Scores(returns={}))
    for name, part in in_parts(tick, names):
        meter = new_meter() if new_meter else None
        played = play(name, tick=part, **{"watch": meter.watch} if meter else {})
        for index, returns in enumerate(played.returns):
            scores[index]["returns"][name] = returns.tolist()
            if meter:
                scores[index].setdefault("attention", {})[name] = meter.means(index)
    return list(scores.values())


def curve_point(score: Scores, shown: str) -> Row:
    """Convert a score to metrics: each set's mean return, and the attention on the set `shown`."""
    row = {f"{name}/return": float(np.mean(values)) for name, values in score["returns"].items()}
    attention = score.get("attention", {}).get(shown, {})
    return row | {f"attention/{region}": mean for region, mean in attention.items()}
