"""The report's sections for Procgen runs."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jaxrl_apdac.base.words import count, distinct, literal, span
from jaxrl_apdac.envs.procgen import SWITCHES
from jaxrl_apdac.families.methods import PROCGEN_METHODS
from jaxrl_apdac.report import figures, published, statistics, tables
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport, Options, Series
from jaxrl_apdac.report.content import (
    Cell,
    Floats,
    Interval,
    Item,
    Note,
    Picture,
    Section,
    Spread,
    Table,
)
from jaxrl_apdac.report.figures import Band, Milestones
from jaxrl_apdac.report.learning import band_of, curve_figure, smoothing
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.report.published import PPO_SOURCE, PPO_STEPS, ppo_at, ppo_label, ppo_steps
from jaxrl_apdac.report.statistics import Games, estimate, spread
from jaxrl_apdac.report.tables import Rank
from jaxrl_apdac.runs.records import SettingValues

_SETS = ("test", "train")
_TEST, _TRAIN = {"test/return": "Test"}, {"train/return": "Train"}
_LEVELS = ("difficulty", "num_levels", "start_level")
_ABLATION = ("ppo", "pdac", "apdac")
_TUNING_GAMES = ("bigfish", "coinrun", "miner", "starpilot")
"""The games on which the preset `fast` was tuned."""
_MAX_PAIRS = 45  # every pair of ten methods
_AGGREGATES = {
    "IQM": statistics.iqm,
    "Mean": statistics.mean,
    "Median": statistics.median,
    "Optimality gap": statistics.optimality_gap,
}

type _Columns = Mapping[str, Mapping[str, Spread]]
type _Statistic = Callable[[Games], Floats]


def _describe(settings: SettingValues) -> str:
    start = f" from {settings['start_level']}" if settings["start_level"] else ""
    appearance = "".join(f", {word}" for name, word in SWITCHES.items() if name in settings)
    levels = f"{settings['num_levels'] or 'all'} levels{start}"
    return f"Procgen {settings['difficulty']}, {levels}{appearance}"


def _adapted(seed: Seed) -> set[str]:
    """Return the settings that the paper tunes for each game, unless the user changed them."""
    method = PROCGEN_METHODS.get(seed.record.get("origin", {}).get("derived_from", seed.algo))
    tuned = {name for values in method.per_game.values() for name in values} if method else set()
    return tuned - seed.record.get("departures", {}).keys()


def _sections(cohort: Cohort, options: Options) -> list[Section]:
    def curves(levels: str, title: str, metrics: Mapping[str, str]) -> Item:
        known = {game: published.ppo_milestones(game, levels) for game in _ppo_games(cohort)}
        behind = published.ppo_curves(known, cohort.budgets[-1])
        return curve_figure(cohort, options, f"{levels}-curves", title, metrics, behind=behind)

    def ppo(game: str) -> list[Rank]:
        return [
            Rank(label, 3, [Interval(ppo_at(game, levels, steps).mean) for levels in _SETS])
            for label, steps in _ppo_columns(cohort).items()
            if game in _ppo_games(cohort)
        ]

    by_game = [
        curves("test", "Return on test levels", _TEST),
        curves("train", "Return on training levels", _TRAIN),
        curve_figure(cohort, options, "train-and-test", "Return on both sets", _TEST | _TRAIN),
        *_ablation(cohort, options),
    ]
    comparisons = _comparisons(cohort, options)
    if comparisons and len(comparisons[0].cohort.games) > 1:
        answer = _normalised_answer(comparisons[0], cohort)
    else:
        source = PPO_SOURCE if _ppo_games(cohort) else ""
        answer = [*tables.ranking(cohort, _SETS, source, ppo), by_game.pop(0)]
    return [
        Section("Ranking", [*answer, *_caveats(cohort)]),
        Section("Learning curves by game", by_game),
        *_scores(cohort),
        *map(_aggregates, sorted(comparisons, key=lambda x: -len(x.cohort.games))),
        tables.protocol_section(cohort, _measurement(cohort)),
    ]


def _ablation(cohort: Cohort, options: Options) -> list[Item]:
    """Draw PPO, PDAC and APDAC on the games where PDAC and one of the others were run."""
    methods = [method for method in cohort.methods if method.first.algo in _ABLATION]
    ablated = [method for method in methods if method.first.algo == "pdac"]
    presets = [method.first.settings["preset"] for method in ablated]
    methods = [method for method in methods if method.first.settings["preset"] in presets]
    games = {game for method in ablated for game in method.seeds}
    games &= {game for method in methods if method not in ablated for game in method.seeds}
    title = "Ablation on test levels: PDAC is APDAC without attention, and PPO shares all layers"
    part = Cohort(cohort.title, methods).only(games)
    return [curve_figure(part, options, "ablation", title, _TEST)] if games else []


def _measurement(cohort: Cohort) -> str:
    levels = distinct(
        f"{name} levels are {' to '.join(map(str, limits))}"
        for seed in cohort.seeds
        for name, limits in seed.evaluation.get("levels", {}).items()
    )
    return (
        "Returns are sums of raw rewards. A train curve averages the episodes that ended during "
        "training; test curves and final scores come from separate evaluations."
        + (f" By level seed, {levels}. An unseen seed can repeat a seen layout." if levels else "")
    )


def _caveats(cohort: Cohort) -> list[Note]:
    notes = [
        Note(seed.where, "Left out: its final score lacks the train or the test levels.")
        for seed in cohort.seeds
        if seed.scores and not seed.scores.keys() >= set(_SETS)
    ]
    settings = cohort.seeds[0].settings
    if not settings["num_levels"] or settings["difficulty"] == "exploration":
        notes.append(Note("No level is held out", "These runs train on all levels that they play."))
    if unranged := [game for game in cohort.games if game not in _ranges(cohort)]:
        text = "Left out of aggregates: no normalisation range is known at this difficulty."
        notes.append(Note(distinct(unranged), text))
    return notes


def _ranges(cohort: Cohort) -> Mapping[str, Sequence[float]]:
    return published.RANGES.get(literal(cohort.seeds[0].settings["difficulty"]), {})


def _ppo_games(cohort: Cohort) -> list[str]:
    """The games with published scores, which are for 200 easy levels in the usual look."""
    settings = cohort.seeds[0].settings
    usual = (settings["difficulty"], settings["num_levels"]) == ("easy", 200)
    known = _ranges(cohort) if usual and not settings.keys() & SWITCHES else {}
    return [game for game in cohort.games if game in known]


def _ppo_columns(cohort: Cohort) -> dict[str, float]:
    """The steps at which to show OpenAI's PPO, by label: those of each method, and 25M."""
    steps = sorted({*map(ppo_steps, cohort.budgets), 25e6}) if _ppo_games(cohort) else []
    return {ppo_label(step): step for step in steps}


def _behind_ppo(cohort: Cohort, method: Series) -> list[str]:
    """Name the games in which a method's mean test return is below PPO's after as many steps."""
    steps = ppo_steps(method.first.budget)
    found = {x: [s.scores["test"] for s in method.finished(x, *_SETS)] for x in _ppo_games(cohort)}
    means = {game: np.mean(scores) for game, scores in found.items() if scores}
    if not means or not math.isclose(steps, method.first.budget, rel_tol=0.03):
        return []
    behind = [game for game, mean in means.items() if mean < ppo_at(game, "test", steps).mean]
    games = f"{len(behind)} of {count(len(means), 'game')}{': ' * bool(behind)}{distinct(behind)}"
    return [f"On test levels, {method.label} is behind {ppo_label(steps)} in {games}."]


def _scores(cohort: Cohort) -> list[Section]:
    def table(
        name: str, title: str, score: Callable[[Seed], float], theirs: _Columns, remark: str = ""
    ) -> Item:
        rows = {
            (game,): [spread([*map(score, m.finished(game, *_SETS))]) for m in cohort.methods]
            for game in cohort.games
        }
        if name.endswith("-scores") and len(cohort.methods) > 1:
            rows = {game: _mark_best(row) for game, row in rows.items()}
            remark += " The highest of your means is bold, which is no claim of significance."
        columns = {label: [x.get(game) for game in cohort.games] for label, x in theirs.items()}
        return tables.score_table(cohort, name, title, ["Game"], rows, columns, remark.strip())

    def final(levels: str) -> Item:
        theirs = {
            label: {game: ppo_at(game, levels, steps) for game in _ppo_games(cohort)}
            for label, steps in _ppo_columns(cohort).items()
        }
        name, title = f"{levels}-scores", f"Final {levels} return"
        return table(name, title, lambda x: x.scores[levels], theirs, PPO_SOURCE * bool(theirs))

    def gap(seed: Seed) -> float:
        return seed.scores["train"] - seed.scores["test"]

    if not any(method.finished(game, *_SETS) for method in cohort.methods for game in cohort.games):
        return []
    ours: list[Item] = [line for method in cohort.methods for line in _behind_ppo(cohort, method)]
    title = "Generalisation gap, train minus test return"
    ours += [*map(final, _SETS), table("generalisation-gap", title, gap, {})]
    remark = f"{published.SOURCES} {published.PIXELS}"
    if not (_ppo_games(cohort) and np.allclose(cohort.budgets, 25e6, rtol=0.01)):
        remark = f"{published.OTHER_TASK} {remark}"
    tests = published.TEST_COLUMNS
    beside = [
        table("published-test", "Final test return", lambda x: x.scores["test"], tests, remark),
        table("published-gap", title, gap, published.GAP_COLUMNS, remark),
    ]
    return [Section("Final scores by game", ours), Section("Published scores at 25M steps", beside)]


def _mark_best(row: Sequence[Spread | None]) -> list[Spread | None]:
    means = [cell.mean for cell in row if cell]
    return [c and c._replace(best=len(means) > 1 and c.mean == max(means)) for c in row]


class _Comparison(NamedTuple):
    """Methods that have finished the same games, with only their finished seeds on those."""

    cohort: Cohort
    options: Options
    suffix: str
    """It tells the files of one comparison from those of the others."""

    def normalised(self, game: str, returns: ArrayLike) -> Floats:
        low, high = _ranges(self.cohort)[game]
        return np.subtract(returns, low, dtype=float) / float(high - low)

    def scores(self, method: Series, levels: str = "test") -> Games:
        games = sorted(method.seeds.items())
        return [self.normalised(game, [x.scores[levels] for x in seeds]) for game, seeds in games]

    def estimate(
        self, statistic: _Statistic, method: Series, levels: str = "test"
    ) -> list[Interval]:
        return estimate(statistic, self.scores(method, levels), self.options.resamples)

    def rank(self, method: Series) -> Rank:
        asked = (statistics.mean, "test"), (statistics.iqm, "test"), (statistics.mean, "train")
        scores = [self.estimate(statistic, method, levels)[0] for statistic, levels in asked]
        return Rank(method.label, span(map(len, method.seeds.values())), scores)

    def ppo_rank(self, label: str, steps: float) -> Rank:
        """Only its means for each game are known, and they do not give an IQM."""
        games = self.cohort.games
        means = [[self.normalised(x, ppo_at(x, y, steps).mean) for x in games] for y in _SETS]
        test, train = (Interval(float(np.mean(of_set))) for of_set in means)
        return Rank(label, "3", [test, None, train])

    def table(
        self, name: str, caption: str, header: Sequence[str], rows: list[list[Cell]]
    ) -> Table:
        context = {"Games": distinct(self.cohort.games)}
        return Table(name + self.suffix, self._caption(caption), header, rows, 3, context)

    def picture(self, name: str, caption: str, draw: Callable[..., Figure]) -> Picture:
        draw = partial(draw, footnote=f"Games: {distinct(self.cohort.games)}.")
        return figures.render(name + self.suffix, self._caption(caption), draw)

    def _caption(self, start: str) -> str:
        return (
            f"{start} {self.cohort.title}. Games: {distinct(self.cohort.games)}. Intervals are 95% "
            f"stratified bootstrap over seeds, with {self.options.resamples:,} resamples."
        )


def _comparisons(cohort: Cohort, options: Options) -> list[_Comparison]:
    """One for each method's games and one for those that all share, so that none hides a gap."""
    done = [
        replace(method, seeds=seeds)
        for method in cohort.methods
        if (seeds := {game: x for game in _ranges(cohort) if (x := method.finished(game, *_SETS))})
    ]
    sets = {frozenset(method.seeds) for method in done}
    parts = [
        Cohort(cohort.title, [x for x in done if x.seeds.keys() >= games]).only(games)
        for games in (sets and {*sets, frozenset.intersection(*sets)})
        if games
    ]
    parts.sort(key=lambda part: (-len(part.games) * len(part.methods), part.games))
    return [_Comparison(x, options, f"-{i + 1}" if i else "") for i, x in enumerate(parts)]


def _normalised_answer(comparison: _Comparison, whole: Cohort) -> list[Item]:
    cohort = comparison.cohort
    ranks = {method: comparison.rank(method) for method in cohort.methods}
    verdict = tables.verdict(ranks.values(), "normalised test mean")
    items: list[Item] = [
        f"Over {len(cohort.games)} games, {verdict}",
        *_behind_ppo(cohort, max(ranks, key=lambda method: ranks[method].score.value)),
        _normalised_ranking(comparison),
        *_mean_curves(comparison),
    ]
    text = "Not ranked, for lack of a finished seed on each game. See the sections below."
    shown = {method.label for method in cohort.methods}
    items += [Note(method.label, text) for method in whole.methods if method.label not in shown]
    if any(1 < min(map(len, method.seeds.values())) < 5 for method in cohort.methods):
        items.append(Note("Few seeds", "With fewer than 5, the intervals tend to be too narrow."))
    return items


def _normalised_ranking(comparison: _Comparison) -> Table:
    """With the preset `fast`, its tuning games and the others are also given apart."""
    cohort, caption = comparison.cohort, "Normalised final scores; IQM is the interquartile mean."
    subsets = {"games": cohort.games}
    if any(method.first.settings["preset"] == "fast" for method in cohort.methods):
        caption += f" The preset fast was tuned on {distinct(_TUNING_GAMES)}."
        tuning = [game for game in cohort.games if game in _TUNING_GAMES]
        if 0 < len(tuning) < len(cohort.games):
            subsets |= {"tuning": tuning, "other": [x for x in cohort.games if x not in tuning]}
    rows: list[list[Cell]] = []
    games_by_row: list[str] = []
    for kind, games in subsets.items():
        part = comparison._replace(cohort=cohort.only(games))
        ranks = [part.ppo_rank(*column) for column in _ppo_columns(cohort).items()]
        ranks += map(part.rank, part.cohort.methods)
        rows += [[f"{len(games)} {kind}", *rank.row] for rank in tables.ranked(ranks)]
        games_by_row += [distinct(games)] * len(ranks)
    header = ["Over", "Method", "Seeds", "Test mean", "Test IQM", "Train mean"]
    caption += f" {PPO_SOURCE}" if _ppo_games(cohort) else ""
    table = comparison.table("ranking", caption, header, rows)
    return replace(table, context={"Games": games_by_row})


def _mean_curves(comparison: _Comparison) -> list[Item]:
    """Draw the mean of the games' normalised curves, as far as every game has one."""
    cohort, options, _ = comparison

    def average(curves: Sequence[Band | Milestones], steps: Floats) -> Milestones:
        means, tops = [], []
        for game, x in zip(cohort.games, curves, strict=True):
            means.append(np.interp(steps, x.steps, comparison.normalised(game, x.mean)))
            tops.append(np.interp(steps, x.steps, comparison.normalised(game, x.mean + x.std)))
        std = np.linalg.norm(np.subtract(tops, means), axis=0) / len(means)
        return Milestones(steps, np.mean(means, 0), std)

    panels: dict[str, list[figures.Line]] = {}
    known = {}
    for levels, title in zip(_SETS, ("Test levels", "Training levels"), strict=True):
        for method in cohort.methods:
            found = (band_of(method, game, f"{levels}/return", options) for game in cohort.games)
            if len(bands := [band for band in found if band]) == len(cohort.games):
                ends = max(x.steps[0] for x in bands), min(x.steps[-1] for x in bands)
                steps, mean, std = average(bands, np.linspace(*ends, 200))
                band = Band(steps, mean, std, np.isfinite(mean), mean, mean)
                panels.setdefault(title, []).append(figures.Line(method.label, method.style, band))
        if theirs := [published.ppo_milestones(game, levels) for game in _ppo_games(cohort)]:
            known[title] = average(theirs, PPO_STEPS)
    behind = published.ppo_curves(known, cohort.budgets[-1])
    caption = (
        f"Normalised return over {len(cohort.games)} games ({cohort.title}), ± 1 standard "
        f"deviation over seeds.{smoothing(cohort, options)} {behind.citation if behind else ''}"
    )
    draw = partial(figures.curve_grid, panels, "Normalised return", cohort.budgets, behind=behind)
    return [figures.render("mean-curves", caption.strip(), draw)] if panels else []


def _aggregates(comparison: _Comparison) -> Section:
    def rows(statistic: _Statistic, levels: str = "test") -> list[figures.Row]:
        return [
            figures.Row(x.label, x.style, comparison.estimate(statistic, x, levels)) for x in scores
        ]

    def aggregates(games: Games) -> Floats:
        return np.stack([statistic(games) for statistic in _AGGREGATES.values()])

    games, xlabel = comparison.cohort.games, "Normalised test score"
    scores = {method: comparison.scores(method) for method in comparison.cohort.methods}
    found = {levels: rows(aggregates, levels) for levels in _SETS}
    cells: list[list[Cell]] = [[x, row.label, *row.intervals] for x in _SETS for row in found[x]]
    caption = "Normalised final scores. A lower optimality gap is better."
    bars = partial(figures.interval_plot, found["test"], list(_AGGREGATES), xlabel)
    every = np.concatenate([game for games in scores.values() for game in games])
    thresholds = np.linspace(min(0, every.min() - 0.02), max(1, every.max() + 0.02), 121)
    shares = rows(lambda games: statistics.profile(games, thresholds))
    profiles = partial(figures.profile_plot, shares, thresholds, f"{xlabel} τ")
    items: list[Item] = [
        "A return is normalised as (return − min) / (max − min), unclipped, with the game's range "
        f"({published.RANGES_SOURCE}). Every game weighs the same.",
        *([_normalised_ranking(comparison)] if comparison.suffix and len(games) > 1 else []),
        comparison.picture("aggregates", caption, bars),
        comparison.table("aggregates", caption, ["Levels", "Method", *_AGGREGATES], cells),
        comparison.picture("profiles", "The share of runs that score above τ.", profiles),
        *(_improvements(comparison, scores) if len(scores) > 1 else []),
    ]
    return Section(f"Aggregates over {count(len(games), 'game')}", items)


def _improvements(comparison: _Comparison, scores: Mapping[Series, Games]) -> list[Item]:
    def chance(both: Games) -> Floats:
        return statistics.improvement(both[: len(both) // 2], both[len(both) // 2 :])

    ranked = sorted(scores, key=lambda method: -float(statistics.iqm(scores[method])))
    pairs = itertools.islice(itertools.combinations(ranked, 2), max(_MAX_PAIRS, len(ranked) - 1))
    resamples = comparison.options.resamples
    found = {(x, y): estimate(chance, [*scores[x], *scores[y]], resamples) for x, y in pairs}
    caption = (
        "Probability of improvement: the chance that a seed of X scores above a seed of Y on a "
        "random game's test levels, ties counting half."
    )
    if len(found) < math.comb(len(ranked), 2):
        caption += f" Only the {len(found)} pairs led by the highest IQMs are shown."
    bars = [figures.Row(f"{x.label} > {y.label}", x.style, p) for (x, y), p in found.items()]
    draw = partial(figures.interval_plot, bars, [""], "P(X > Y)", probability=True)
    cells: list[list[Cell]] = [[x.label, y.label, *p] for (x, y), p in found.items()]
    table = comparison.table("improvement", caption, ["X", "Y", "P(X > Y)"], cells)
    return [comparison.picture("improvement", caption, draw), table]


REPORT = FamilyReport(
    conditions=(*_LEVELS, *SWITCHES),
    needs=_LEVELS,
    describe=_describe,
    methods=PROCGEN_METHODS,
    sections=_sections,
    adapted=_adapted,
)
