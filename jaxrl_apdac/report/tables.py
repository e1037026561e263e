"""The tables that every family of environments has: ranking, final scores and protocol."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from jaxrl_apdac.base.words import count, distinct, literal, span
from jaxrl_apdac.report.cohorts import Cohort, Series
from jaxrl_apdac.report.content import Cell, Interval, Item, Section, Spread, Table
from jaxrl_apdac.report.grouping import group
from jaxrl_apdac.report.statistics import mean_interval, spread

UNFINISHED = "No seed is finished. Final scores will appear when one is."


class Rank(NamedTuple):
    """A row of a ranking. Its first score decides its place."""

    label: str
    seeds: Cell
    scores: Sequence[Interval | None]

    @property
    def score(self) -> Interval:
        assert self.scores[0]
        return self.scores[0]

    @property
    def row(self) -> list[Cell]:
        return [self.label, self.seeds, *self.scores]


def ranked(ranks: Iterable[Rank]) -> list[Rank]:
    return sorted(ranks, key=lambda rank: -rank.score.value)


def verdict(ranks: Iterable[Rank], measure: str) -> str:
    """Say which of the user's methods leads, and whether the intervals bear that out."""
    best, *others = ranked(ranks)
    lead = f"the {measure} of {best.label} is {best.score.value:z.2f}."
    if not others:
        return lead
    lead += " That is the highest of your methods"
    if best.score.low is None or any(rank.score.high is None for rank in others):
        return f"{lead}, but with a single seed the order may be chance."
    if close := [x.label for x in others if (x.score.high or 0) >= best.score.low]:
        rivals = " and ".join(close) if len(close) < 3 else count(len(close), "other")
        return f"{lead}, but its interval overlaps with {rivals}."
    return f"{lead}, and its interval overlaps with no other."


def ranking(
    cohort: Cohort,
    sets: Sequence[str],
    remark: str = "",
    published: Callable[[str], Sequence[Rank]] = lambda game: (),
) -> list[Item]:
    """Rank the methods on each game by the first of `sets`, among any `published` rows."""

    def rank(method: Series, game: str) -> Rank:
        scores = [[seed.scores[name] for seed in method.finished(game, name)] for name in sets]
        return Rank(method.label, len(scores[0]), [mean_interval(x) if x else None for x in scores])

    games = {
        game: ranked(rank(method, game) for method in methods)
        for game in cohort.games
        if (methods := [method for method in cohort.methods if method.finished(game, sets[0])])
    }
    answer = [f"On {game}, {verdict(x, f'{sets[0]} return')}" for game, x in games.items()]
    if len(games) > 1:
        wins = Counter(ranks[0].label for ranks in games.values() if len(ranks) > 1)
        tally = "; ".join(f"{label} on {n} of {wins.total()}" for label, n in wins.most_common())
        answer = [f"The highest {sets[0]} return by game: {tally}."] if wins else []
    caption = f"Final mean return ({cohort.title}), with 95% t-intervals over seeds. {remark}"
    header = ["Game", "Method", "Seeds", *map(str.capitalize, sets)]
    rows = [[game, *x.row] for game in games for x in ranked([*games[game], *published(game)])]
    return [*answer, Table("ranking", caption.strip(), header, rows)] if rows else [UNFINISHED]


def final_returns(
    cohort: Cohort, sets: Sequence[str]
) -> dict[tuple[str, str], list[Spread | None]]:
    """Return a cell per method, for each game and evaluation set that has a finished seed."""
    rows = {
        (game, name): [
            spread([seed.scores[name] for seed in method.finished(game, name)])
            for method in cohort.methods
        ]
        for game in cohort.games
        for name in sets
    }
    return {row: cells for row, cells in rows.items() if any(cells)}


def score_table[Key: tuple[str, ...]](
    cohort: Cohort,
    name: str,
    title: str,
    labels: Sequence[str],
    rows: Mapping[Key, Sequence[Spread | None]],
    published: Mapping[str, Sequence[Spread | None]] | None = None,
    remark: str = "",
) -> Table | str:
    """A column per method and per `published` source. `labels` heads the parts of a row's key."""
    counts = {cell.seeds for row in rows.values() for cell in row if cell and cell.seeds}
    if not counts:
        return UNFINISHED
    seeds = f"Mean ± standard deviation over {span(counts)} seeds"
    seeds = "One seed" if counts == {1} else seeds + (" (in brackets)" if len(counts) > 1 else "")
    played = span(n for seed in cohort.seeds for n in seed.episodes.values())
    published = published or {}
    caption = f"{title} ({cohort.title}). {seeds}; episodes per seed: {played}. {remark}".strip()
    header = [*labels, *(method.label for method in cohort.methods), *published]
    cells = [[*key, *rows[key], *(x[i] for x in published.values())] for i, key in enumerate(rows)]
    return Table(name, caption, header, cells, context={"Note": remark} if published else {})


def protocol_section(cohort: Cohort, measurement: str) -> Section:
    """What was run. `measurement` says what the family's returns are."""

    def by_method(name: str, caption: str, facts: Callable[[Series], Mapping[str, Cell]]) -> Table:
        columns = [facts(method) for method in cohort.methods]
        keys = dict.fromkeys(key for column in columns for key in column)
        header = ["Item", *(method.label for method in cohort.methods)]
        rows = [[key, *(column.get(key) for column in columns)] for key in keys]
        return Table(name, f"{caption} ({cohort.title}).", header, rows)

    items: list[Item] = [
        f"{measurement} Final scores are the last policy's, and are not smoothed.",
        by_method("protocol", "Protocol, with a range where games or seeds differ", _protocol),
        _departures(cohort),
        by_method("settings", "All settings, with several values where games differ", _settings),
        by_method("platform", "Hardware and versions at each seed's latest start", _platform),
        _seeds(cohort),
    ]
    return Section("Protocol and seeds", items)


def _protocol(method: Series) -> dict[str, Cell]:
    seeds = method.all_seeds
    return {
        "Algorithm": method.first.algo,
        "Preset": literal(method.first.settings["preset"]),
        "Games": len({literal(seed.settings["env"]) for seed in seeds}),
        "Seeds per game": _range(map(len, method.seeds.values())),
        "Finished seeds per game": _range(len(method.finished(game)) for game in method.seeds),
        "Steps per seed": method.first.budget,
        "Parameters": _range(seed.record.get("parameters") for seed in seeds),
        "Episodes per final score": _range(n for seed in seeds for n in seed.episodes.values()),
        "Episodes per evaluation": _range(s.evaluation.get("curve_episodes") for s in seeds),
        "Steps between evaluations": _range(seed.evaluation.get("every") for seed in seeds),
    }


def _range(values: Iterable[object]) -> Cell:
    numbers = {int(value) for value in values if isinstance(value, int | float)}
    return span(numbers) if len(numbers) > 1 else next(iter(numbers), None)


def _departures(cohort: Cohort) -> Table | str:
    rows = []
    for method in cohort.methods:
        found = [
            (key, literal(x["value"]), literal(x["paper"]), game)
            for game, seeds in sorted(method.seeds.items())
            for key, x in seeds[0].record.get("departures", {}).items()
        ]
        for same in group(found, lambda departure: departure[:3]):
            games = "all" if len(same) == len(method.seeds) else distinct(d[3] for d in same)
            rows.append([method.label, *same[0][:3], games])
    if not rows:
        return "No run records a setting that differs from the paper's."
    caption = f"Settings that differ from the paper's ({cohort.title})."
    return Table("departures", caption, ["Method", "Setting", "Value", "Paper", "Games"], rows)


def _settings(method: Series) -> dict[str, Cell]:
    return _listed([{k: x for k, x in s.settings.items() if k != "env"} for s in method.all_seeds])


def _platform(method: Series) -> dict[str, Cell]:
    keys, runs = ("device", "device_count", "precision"), [s.record for s in method.all_seeds]
    return _listed([{k: s.get(k) for k in keys} | s.get("versions", {}) for s in runs])


def _listed(seeds: Sequence[Mapping[str, object]]) -> dict[str, Cell]:
    keys = dict.fromkeys(key for facts in seeds for key in facts)
    return {key: distinct(x[key] for x in seeds if x.get(key) is not None) or None for key in keys}


def _seeds(cohort: Cohort) -> Table:
    sets = list(dict.fromkeys(name for seed in cohort.seeds for name in seed.scores))
    rows: list[list[Cell]] = [
        [game, method.label, seed.number, seed.step, *map(seed.scores.get, sets)]
        for game in cohort.games
        for method in cohort.methods
        for seed in method.seeds.get(game, [])
    ]
    caption = f"Every seed's progress and final mean returns ({cohort.title})."
    return Table("seeds", caption, ["Game", "Method", "Seed", "Steps", *sets], rows)
