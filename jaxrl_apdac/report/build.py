"""A folder of runs in; a report out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from jaxrl_apdac.checks import plain_name
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.report import grouping
from jaxrl_apdac.report.caveats import caveats
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport, Options
from jaxrl_apdac.report.content import Chapter, Note, Report
from jaxrl_apdac.report.loading import Seed, load
from jaxrl_apdac.report.words import count, distinct, literal, printable


def build(folder: Path, options: Options, families: Mapping[str, FamilyReport]) -> Report:
    """Read the runs at or below `folder` and draw everything. Nothing is written.

    `families` goes by the `study` that a run records.
    """
    options.check()
    folder = folder.resolve()
    seeds, notes = _usable_seeds(folder, families)
    seeds = _select(seeds, options)
    chapters: list[Chapter] = []
    shown: list[Cohort] = []
    for name, family in families.items():
        own = [replace(x, defaults=family.declared_defaults) for x in seeds if x.study == name]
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


def _usable_seeds(
    folder: Path, families: Mapping[str, FamilyReport]
) -> tuple[list[Seed], list[Note]]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    seeds, notes = load(folder, {name: ["preset", *x.needs] for name, x in families.items()})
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
