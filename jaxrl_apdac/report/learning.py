"""Figures of learning curves, for any family of environments."""

from collections.abc import Mapping, Sequence
from functools import partial

from jaxrl_apdac.report import figures
from jaxrl_apdac.report.cohorts import Cohort, Options
from jaxrl_apdac.report.content import Note, Picture
from jaxrl_apdac.report.curves import band, smooth
from jaxrl_apdac.report.words import short, span


def curve_figure(
    cohort: Cohort,
    options: Options,
    *,
    name: str,
    title: str,
    metrics: Mapping[str, str],
    layout: figures.PanelLayout | None = None,
    extremes: bool = False,
    behind: figures.Reference | None = None,
) -> Picture | Note:
    """Draw a panel per game with one metric, or with two of which the second is dashed.

    `metrics` maps each metric's key in `metrics.jsonl` to its label.
    """
    window = _window(cohort, options)
    panels: dict[str, list[figures.Line]] = {}
    counts = []
    for game in cohort.games:
        for method in cohort.methods:
            for place, key in enumerate(metrics):
                seeds = [seed for seed in method.seeds.get(game, []) if key in seed.curves]
                if seeds:
                    mean = band([smooth(seed.curves[key], window) for seed in seeds])
                    line = figures.Line(method.label, method.style, mean, place > 0, extremes)
                    panels.setdefault(game, []).append(line)
                    counts.append(len(seeds))
    if not panels:
        return Note(title, "No seed has logged this yet.")
    labels = list(metrics.values())
    ylabel, dashes = ("Return", labels) if len(labels) > 1 else (f"{labels[0]} return", [])
    caption = (
        f"{title} ({cohort.title}). {_band_caption(counts, extremes)} {smoothing(cohort, options)}"
    )
    if not all(line.band.complete.all() for lines in panels.values() for line in lines):
        caption += " A line is thin where only some of its seeds have data."
    if behind:
        caption += f" {behind.citation}"
    draw = partial(figures.curve_grid, panels, ylabel, cohort.budget, dashes, layout, behind)
    return figures.render(name, caption, draw)


def smoothing(cohort: Cohort, options: Options) -> str:
    """Return the sentence that tells a reader how the curves were smoothed."""
    if not options.smoothing:
        return "No smoothing is applied."
    return f"Smoothing: each seed's trailing mean over {short(_window(cohort, options))} steps."


def _window(cohort: Cohort, options: Options) -> float:
    """Return the smoothing window in steps, rounded so that a caption can state it exactly."""
    return float(f"{options.smoothing * cohort.budget:.2g}")


def _band_caption(counts: Sequence[int], extremes: bool) -> str:
    if max(counts) == 1:
        return "Each line is one seed, so there is no band."
    if extremes:
        return f"Mean over {span(counts)} seeds, shaded from their minimum to their maximum."
    return f"Mean ± 1 standard deviation over {span(counts)} seeds."
