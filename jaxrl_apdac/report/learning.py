"""Learning curves: smoothed one seed at a time, averaged over seeds, and drawn."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from jaxrl_apdac.base.words import short, span
from jaxrl_apdac.report import figures
from jaxrl_apdac.report.cohorts import Cohort, Options, Series
from jaxrl_apdac.report.content import Curve, Picture
from jaxrl_apdac.report.figures import Band

_POINTS = 300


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


def band_of(method: Series, game: str, metric: str, options: Options) -> Band | None:
    curves = [seed.curves[metric] for seed in method.seeds.get(game, []) if metric in seed.curves]
    return band([smooth(curve, _window(method, options)) for curve in curves]) if curves else None


def curve_figure(
    cohort: Cohort,
    options: Options,
    name: str,
    title: str,
    metrics: Mapping[str, str],
    *,
    layout: figures.PanelLayout | None = None,
    extremes: bool = False,
    behind: figures.Reference | None = None,
) -> Picture | str:
    """Draw a panel per game with one metric, or with two of which the second is dashed.

    `metrics` maps each metric's key in `metrics.jsonl` to its label.
    """
    panels: dict[str, list[figures.Line]] = {}
    counts = []
    for game in cohort.games:
        for method in cohort.methods:
            for place, key in enumerate(metrics):
                if mean := band_of(method, game, key, options):
                    line = figures.Line(method.label, method.style, mean, place > 0, extremes)
                    panels.setdefault(game, []).append(line)
                    counts.append(sum(key in seed.curves for seed in method.seeds[game]))
    if not panels:
        return f"{title}: no seed has logged this yet."
    shading = "from their minimum to their maximum" if extremes else "± 1 standard deviation"
    seeds = "One seed" if max(counts) == 1 else f"Mean over {span(counts)} seeds, shaded {shading}"
    labels = list(metrics.values())
    ylabel, dashes = ("Return", labels) if len(labels) > 1 else (f"{labels[0]} return", [])
    caption = f"{title} ({cohort.title}). {seeds}.{smoothing(cohort, options)}"
    if not all(line.band.complete.all() for lines in panels.values() for line in lines):
        caption += " A line is thin where only some of its seeds have data."
    draw = partial(figures.curve_grid, panels, ylabel, cohort.budgets, dashes, layout, behind)
    return figures.render(name, f"{caption} {behind.citation}" if behind else caption, draw)


def smoothing(cohort: Cohort, options: Options) -> str:
    """Return the sentence that tells a reader how the curves were smoothed, if they were."""
    windows = " or ".join(map(short, sorted({_window(x, options) for x in cohort.methods})))
    return (
        f" Smoothing: each seed's trailing mean over {windows} steps." if options.smoothing else ""
    )


def _window(method: Series, options: Options) -> float:
    """Return the smoothing window in steps, rounded so that a caption can state it exactly."""
    return float(f"{options.smoothing * method.first.budget:.2g}")
