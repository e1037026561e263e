"""Normalised scores over games: aggregates, profiles and probabilities of improvement."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxrl_apdac.families.procgen.report import published
from jaxrl_apdac.families.procgen.report.scores import SETS
from jaxrl_apdac.report import figures, statistics
from jaxrl_apdac.report.cohorts import Cohort, Options, Series
from jaxrl_apdac.report.content import Interval, Note, Picture, Section, Table
from jaxrl_apdac.report.curves import Floats
from jaxrl_apdac.report.statistics import Games, estimate
from jaxrl_apdac.report.words import count, distinct, literal

_MAX_PAIRS = 45  # every pair of ten methods
_AGGREGATES = {
    "IQM": statistics.iqm,
    "Mean": statistics.mean,
    "Median": statistics.median,
    "Optimality gap": statistics.optimality_gap,
}


class _Comparison(NamedTuple):
    """Methods that all have finished seeds on the same games."""

    suffix: str
    games: Sequence[str]
    scores: Mapping[str, Mapping[Series, Games]]
    """The normalised scores, by evaluation set and then by method."""
    resamples: int
    scope: str
    """The sentences that every caption ends with."""

    @property
    def footnote(self) -> str:
        return f"Games: {distinct(self.games)}."


def aggregate_sections(cohort: Cohort, options: Options) -> list[Section]:
    """Return a section per set of finished games, so that no aggregate hides a missing game."""
    difficulty = literal(cohort.seeds[0].settings["difficulty"])
    ranges = published.RANGES.get(difficulty, {})
    done = {m: {g for g in m.seeds if g in ranges and m.finished(g, *SETS)} for m in cohort.methods}
    sections = []
    if unranged := [game for game in cohort.games if game not in ranges]:
        text = (
            f"Left out of aggregates: no normalisation range is known at {difficulty} difficulty."
        )
        sections.append(Section("Not aggregated", [Note(distinct(unranged), text)]))
    for place, games in enumerate(_game_sets(list(done.values())), 1):
        methods = [method for method in cohort.methods if done[method] >= set(games)]
        intervals = _intervals(methods, games, options)
        comparison = _Comparison(
            suffix=f"-{place}" if place > 1 else "",
            games=games,
            scores={
                name: {m: [_normalised(m, g, name, ranges[g]) for g in games] for m in methods}
                for name in SETS
            },
            resamples=options.resamples,
            scope=f"{cohort.title}. Games: {distinct(games)}. {intervals}",
        )
        items: list[str | Note | Table | Picture] = [
            f"These cover {distinct(games)}. A return is normalised as (return − min) / "
            f"(max − min), unclipped, with the game's range at {difficulty} difficulty "
            f"({published.RANGES_SOURCE}). Every game weighs the same."
        ]
        if absent := [method.label for method in cohort.methods if method not in methods]:
            items.append(Note(distinct(absent), "Left out here: not finished on all these games."))
        items += [*_aggregates(comparison), _profiles(comparison), *_improvements(comparison)]
        sections.append(Section(f"Aggregates over {count(len(games), 'game')}", items))
    return sections


def _game_sets(done: Sequence[set[str]]) -> list[list[str]]:
    """Return each method's set of games and the set that all share, the fullest set first."""
    done = [games for games in done if games]
    sets = {frozenset(games) for games in [*done, *([set.intersection(*done)] if done else [])]}
    results = {games: len(games) * sum(games <= other for other in done) for games in sets if games}
    return [sorted(games) for games in sorted(results, key=lambda g: (-results[g], sorted(g)))]


def _normalised(method: Series, game: str, name: str, limits: Sequence[float]) -> Floats:
    low, high = limits
    seeds = method.finished(game, *SETS)
    return np.array([(seed.scores[name] - low) / (high - low) for seed in seeds])


def _intervals(methods: Sequence[Series], games: Sequence[str], options: Options) -> str:
    fewest = {m.label: min(len(m.finished(game, *SETS)) for game in games) for m in methods}
    single = [label for label, seeds in fewest.items() if seeds == 1]
    parts = []
    if len(single) < len(methods):
        parts.append(f"Intervals are 95% stratified bootstrap, {options.resamples:,} resamples.")
    if any(1 < seeds < 5 for seeds in fewest.values()):
        parts.append("With fewer than 5 seeds they tend to be too narrow.")
    if single:
        parts.append(f"No interval for {distinct(single)}: a game has only one seed.")
    return " ".join(parts)


def _aggregates(comparison: _Comparison) -> tuple[Picture, Table]:
    def aggregate(games: Games) -> Floats:
        return np.stack([statistic(games) for statistic in _AGGREGATES.values()])

    found = {
        name: {m: estimate(aggregate, games, comparison.resamples) for m, games in scores.items()}
        for name, scores in comparison.scores.items()
    }
    rows = [figures.Row(m.label, m.style, intervals) for m, intervals in found["test"].items()]
    name = f"aggregates{comparison.suffix}"
    scope = f"IQM is the interquartile mean; a lower optimality gap is better. {comparison.scope}"
    picture = figures.render(
        name,
        f"Normalised final test scores. {scope}",
        lambda: figures.interval_plot(
            rows, list(_AGGREGATES), "Normalised test score", comparison.footnote
        ),
    )
    return picture, Table(
        name=name,
        caption=f"Normalised final scores. {scope}",
        header=["Levels", "Method", *_AGGREGATES],
        rows=[[levels, m.label, *found[levels][m]] for levels in SETS for m in found[levels]],
        digits=3,
        context={"Games": distinct(comparison.games)},
    )


def _profiles(comparison: _Comparison) -> Picture:
    scores = comparison.scores["test"]
    everything = np.concatenate([game for games in scores.values() for game in games])
    thresholds = np.linspace(min(0, everything.min() - 0.02), max(1, everything.max() + 0.02), 121)

    def profile(games: Games) -> Floats:
        return statistics.profile(games, thresholds)

    rows = [
        figures.Row(method.label, method.style, estimate(profile, games, comparison.resamples))
        for method, games in scores.items()
    ]
    return figures.render(
        f"profiles{comparison.suffix}",
        "Performance profiles: the share of runs whose normalised test score is above τ, with "
        f"pointwise intervals. {comparison.scope}",
        lambda: figures.profile_plot(
            rows, thresholds, "Normalised test score τ", comparison.footnote
        ),
    )


def _improvements(comparison: _Comparison) -> list[Picture | Table]:
    scores, size = comparison.scores["test"], len(comparison.games)

    def chance(x: Series, y: Series) -> list[Interval]:
        return estimate(
            lambda both: statistics.improvement(both[:size], both[size:]),
            [*scores[x], *scores[y]],
            comparison.resamples,
        )

    ranked = sorted(scores, key=lambda method: -float(statistics.iqm(scores[method])))
    pairs = itertools.islice(itertools.combinations(ranked, 2), max(_MAX_PAIRS, len(ranked) - 1))
    found = {(x, y): chance(x, y) for x, y in pairs}
    if not found:
        return []
    name = f"improvement{comparison.suffix}"
    caption = (
        "Probability of improvement: the chance that a seed of X scores above a seed of Y on a "
        f"random game's test levels, ties counting half. {comparison.scope}"
    )
    if len(found) < math.comb(len(ranked), 2):
        caption += f" Only the {len(found)} pairs led by the highest IQMs are shown."
    rows = [figures.Row(f"{x.label} > {y.label}", x.style, p) for (x, y), p in found.items()]
    picture = figures.render(
        name,
        caption,
        lambda: figures.interval_plot(
            rows, [""], "P(X > Y)", comparison.footnote, probability=True
        ),
    )
    table = Table(
        name=name,
        caption=caption,
        header=["X", "Y", "P(X > Y)"],
        rows=[[x.label, y.label, *p] for (x, y), p in found.items()],
        digits=3,
        context={"Games": distinct(comparison.games)},
    )
    return [picture, table]
