"""Tables of what was run and how it was measured, for any family of environments."""

from collections.abc import Iterable

from jaxrl_apdac.report.cohorts import Cohort, Series
from jaxrl_apdac.report.content import Cell, Table
from jaxrl_apdac.report.grouping import group
from jaxrl_apdac.report.words import distinct, literal, span


def protocol_tables(cohort: Cohort) -> list[Table | str]:
    return [
        _protocol(cohort),
        _departures(cohort),
        _settings(cohort),
        _platform(cohort),
        _seeds(cohort),
    ]


def _protocol(cohort: Cohort) -> Table:
    columns = [_facts(method) for method in cohort.methods]
    return Table(
        name="protocol",
        caption=f"Protocol ({cohort.title}). A range means that games or seeds differ.",
        header=["Item", *(method.label for method in cohort.methods)],
        rows=[[item, *(facts[item] for facts in columns)] for item in columns[0]],
    )


def _facts(method: Series) -> dict[str, Cell]:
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
            (key, literal(value), literal(paper), game)
            for game, seeds in sorted(method.seeds.items())
            for key, (value, paper) in seeds[0].departures.items()
        ]
        for same in group(found, lambda departure: departure[:3]):
            games = "all" if len(same) == len(method.seeds) else distinct(d[3] for d in same)
            rows.append([method.label, *same[0][:3], games])
    if not rows:
        return "No run records a setting that differs from the paper's."
    return Table(
        name="departures",
        caption=f"Settings that differ from the paper's ({cohort.title}).",
        header=["Method", "Setting", "Value", "Paper", "Games"],
        rows=rows,
    )


def _settings(cohort: Cohort) -> Table:
    def values(method: Series, key: str) -> str | None:
        return distinct(s.settings[key] for s in method.all_seeds if key in s.settings) or None

    keys = dict.fromkeys(key for seed in cohort.seeds for key in seed.settings if key != "env")
    return Table(
        name="settings",
        caption=f"All settings ({cohort.title}). Several values mean that it is set per game.",
        header=["Setting", *(method.label for method in cohort.methods)],
        rows=[[key, *(values(method, key) for method in cohort.methods)] for key in keys],
        folded=True,
    )


def _platform(cohort: Cohort) -> Table:
    columns = [
        [
            {key: seed.record.get(key) for key in ("device", "device_count", "precision")}
            | seed.versions
            for seed in method.all_seeds
        ]
        for method in cohort.methods
    ]
    keys = dict.fromkeys(key for seeds in columns for facts in seeds for key in facts)
    return Table(
        name="platform",
        caption=f"Hardware and versions at each seed's latest start ({cohort.title}).",
        header=["Item", *(method.label for method in cohort.methods)],
        rows=[
            [key, *(distinct(f[key] for f in seeds if f.get(key)) or None for seeds in columns)]
            for key in keys
        ],
        folded=True,
    )


def _seeds(cohort: Cohort) -> Table:
    sets = list(dict.fromkeys(name for seed in cohort.seeds for name in seed.scores))
    return Table(
        name="seeds",
        caption=f"Every seed's progress and final mean returns ({cohort.title}).",
        header=["Game", "Method", "Seed", "Steps", *sets],
        rows=[
            [game, method.label, seed.number, seed.step, *map(seed.scores.get, sets)]
            for game in cohort.games
            for method in cohort.methods
            for seed in method.seeds.get(game, [])
        ],
        folded=True,
    )
