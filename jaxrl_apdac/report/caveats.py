"""Notes on what is unfinished, uneven or repeated among the runs that a report does use."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from jaxrl_apdac.report.cohorts import Cohort, Series
from jaxrl_apdac.report.content import Note
from jaxrl_apdac.report.grouping import group
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.report.words import count, distinct, literal, span


def caveats(cohort: Cohort) -> list[Note]:
    """The gravest come first, because the page folds away all but a few."""
    failures = {seed.where: seed.record.get("failure") for seed in cohort.seeds}
    return [
        *(Note(where, f"Failed: {literal(x).rstrip('.')}.") for where, x in failures.items() if x),
        *_copies(cohort),
        *_seed_counts(cohort),
        *_interruptions(cohort.seeds),
        *(note for method in cohort.methods for note in _differences(method)),
    ]


def _seed_counts(cohort: Cohort) -> Iterator[Note]:
    def listed(games: Sequence[str]) -> str:
        return distinct(games) if len(games) <= 4 else count(len(games), "game")

    counts = {m: {game: len(m.finished(game)) for game in m.seeds} for m in cohort.methods}
    for method, games in counts.items():
        if single := [game for game, n in games.items() if n == 1]:
            text = "one seed is finished, so there is no deviation or interval"
            yield Note(method.label, f"On {listed(single)} only {text}.")
        if absent := [game for game in cohort.games if game not in games]:
            yield Note(method.label, f"Not run on {listed(absent)}.")
    if len(scored := {n for games in counts.values() for n in games.values() if n}) > 1:
        text = f"There are {span(scored)} finished seeds per method and game."
        yield Note("Seed counts are uneven", text)


def _differences(method: Series) -> Iterator[Note]:
    """Note how a method's seeds differ in ways that do not keep them from being pooled."""
    seeds = method.all_seeds
    aspects: dict[str, Sequence[object]] = {
        "precision": [
            start["precision"]
            for seed in seeds
            for start in (*seed.record.get("earlier_starts", ()), seed.record)
            if "precision" in start
        ],
        "evaluation levels": [seed.evaluation.get("levels") for seed in seeds],
        "episodes in the final score": [max(s.episodes.values()) for s in seeds if s.episodes],
    }
    for aspect, values in aspects.items():
        if len(set(map(literal, values))) > 1:
            yield Note(method.label, f"Its seeds differ in {aspect}: {distinct(values)}.")


def _interruptions(seeds: Sequence[Seed]) -> Iterator[Note]:
    for seed in seeds:
        if not seed.scores:
            yield Note(seed.where, "Unfinished, so it is in the curves but in no final score.")
        yield from (Note(seed.where, flaw) for flaw in seed.flaws)
        if restarts := seed.record.get("fresh_games"):
            yield Note(seed.where, f"Its games were restarted at steps {literal(restarts)}.")


def _copies(cohort: Cohort) -> Iterator[Note]:
    """Note runs that look like copies of each other, since a copy is no independent evidence."""
    finished = [seed for seed in cohort.seeds if seed.scores]
    same = group(finished, lambda seed: literal([seed.number, seed.settings, seed.scores]))
    pairs = [(duplicate, seeds[0]) for seeds in same for duplicate in seeds[1:]]
    for copies in group(pairs, lambda pair: (_run(pair[0]), _run(pair[1]))):
        copy, original = copies[0]
        yield Note(
            _run(copy),
            f"Same settings and scores as {_run(original)} for "
            f"{_numbers([seed for seed, _ in copies])}. The two are shown apart and never pooled.",
        )


def _run(seed: Seed) -> str:
    parent = PurePosixPath(seed.where).parent
    return str(parent) if parent.name else seed.name


def _numbers(seeds: Sequence[Seed]) -> str:
    return f"seed{'s' if len(seeds) > 1 else ''} {distinct(seed.number for seed in seeds)}"
