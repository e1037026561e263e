"""A folder of runs in; a report out, with notes on what is unfinished or uneven among them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from jaxrl_apdac.base.checks import plain_name
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.words import count, distinct, literal, printable, span
from jaxrl_apdac.families.registry import FAMILIES
from jaxrl_apdac.report import atari, control, grouping, gymnasium, procgen
from jaxrl_apdac.report.cohorts import Cohort, Options, Series
from jaxrl_apdac.report.content import Chapter, Note, Report
from jaxrl_apdac.report.grouping import group
from jaxrl_apdac.report.loading import Seed, load

_REPORTS = {
    "procgen": procgen.REPORT,
    "april": control.REPORT,
    "atari": atari.REPORT,
    "gymnasium": gymnasium.REPORT,
}
"""By the name under which a run records its family."""


def build(folder: Path, options: Options) -> Report:
    """Read the runs at or below `folder` and draw everything. Nothing is written."""
    options.check()
    folder = folder.resolve()
    seeds, notes = _usable_seeds(folder)
    seeds = _select(seeds, options)
    chapters: list[Chapter] = []
    shown: list[Cohort] = []
    for name, family in _REPORTS.items():
        defaults = {key: setting.default for key, setting in FAMILIES[name].flags().items()}
        own = [replace(x, defaults=defaults) for x in seeds if x.family == name]
        own, versions = grouping.with_users_code(family.relabel(own))
        own, copies = grouping.drop_copies(own)
        notes += [*versions, *copies]
        for cohort, differences in grouping.cohorts(own, family):
            sections = family.sections(cohort, options)
            remarks = [x for section in sections for x in section.items if isinstance(x, Note)]
            warnings = [*differences, *remarks, *caveats(cohort)]
            chapters.append(Chapter(_file_name(cohort, chapters), cohort.title, warnings, sections))
            shown.append(cohort)
    return Report(f"Report on {printable(folder.name)}", _summary(shown, options), notes, chapters)


def _usable_seeds(folder: Path) -> tuple[list[Seed], list[Note]]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    seeds, notes = load(folder, {name: ["preset", *x.needs] for name, x in _REPORTS.items()})
    if not seeds and not notes:
        raise InputError(f"no runs in {folder}: nothing below it matches seed-*/run.json")
    if not seeds:
        reasons = "".join(f"\n  {note.where}: {note.text}" for note in notes[:10])
        more = f"\n  and {len(notes) - 10} more" if len(notes) > 10 else ""
        raise InputError(f"no usable runs in {folder}{reasons}{more}")
    return seeds, notes


def _select(seeds: Sequence[Seed], options: Options) -> list[Seed]:
    games = [plain_name(game) for game in options.games]
    found = sorted({seed.env for seed in seeds})
    if unknown := [
        game for game in options.games if plain_name(game) not in map(plain_name, found)
    ]:
        raise InputError(f"no runs on {distinct(unknown)}; found {distinct(found)}")
    seeds = [seed for seed in seeds if not games or plain_name(seed.env) in games]
    found = sorted({seed.name for seed in seeds})
    if unknown := [name for name in options.names if name not in found]:
        raise InputError(f"no runs named {distinct(unknown)}; found {distinct(found)}")
    return [seed for seed in seeds if not options.names or seed.name in options.names]


def _file_name(cohort: Cohort, earlier: Sequence[Chapter]) -> str:
    """As in `procgen-easy-200-levels-25M-steps`."""
    name = re.sub(r"[^A-Za-z0-9]+", "-", cohort.title.replace(".", "p")).strip("-")
    name = re.sub(r"^[^-]+", lambda family: family[0].lower(), name)
    return f"{name}-{len(earlier) + 1}" if any(name == c.name for c in earlier) else name


def _summary(cohorts: Sequence[Cohort], options: Options) -> str:
    seeds = [seed for cohort in cohorts for seed in cohort.seeds]
    methods = {method.label for cohort in cohorts for method in cohort.methods}
    games = {literal(seed.settings["env"]) for seed in seeds}
    chosen = [*options.games, *options.names]
    return (
        f"{count(len(methods), 'method')}, {count(len(games), 'game')}, "
        f"{count(len(seeds), 'seed')} ({sum(bool(seed.scores) for seed in seeds):,} finished)."
        + (f" Limited to {distinct(chosen)}." if chosen else "")
    )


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
