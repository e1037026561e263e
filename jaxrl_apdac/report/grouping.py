"""Which seeds are repeats of one experiment, and which experiments can be compared."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from jaxrl_apdac.networks.descriptions import same_networks
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport, Series
from jaxrl_apdac.report.content import Note
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.report.words import distinct, literal, printable, short
from jaxrl_apdac.runs.stored import network_of, without_later_settings

# Budgets are rounded down to whole iterations, so one `--steps` gives slightly different ones.
_BUDGET_TOLERANCE = 1.01
# A sweep's runs are named as in `ppo,gamma=0.9,critic_hidden=64,64`.
_BEFORE_A_SETTING = re.compile(r",(?=[\w-]+=)")
_NUMBER = re.compile(r"(\d+\.?\d*(?:e[-+]?\d+)?)")


def group[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def across_releases(seeds: Sequence[Seed], family: FamilyReport) -> list[Seed]:
    """Let seeds be repeats though some were trained before a setting existed."""
    aligned = {}
    for namesakes in group(seeds, lambda seed: (seed.env, seed.algo, seed.name)):
        oldest = min((seed.settings for seed in namesakes), key=len)
        for seed in namesakes:
            settings = without_later_settings(seed.settings, oldest, family.declared_defaults)
            aligned[id(seed)] = replace(seed, settings=settings) if settings == oldest else seed
    return [aligned[id(seed)] for seed in seeds]


def drop_copies(seeds: Sequence[Seed]) -> tuple[list[Seed], list[Note]]:
    """Keep each seed of an experiment once, from the folder where it got furthest."""
    kept, notes = [], []
    experiments = _experiments(seeds)
    for copies in (x for repeats in experiments for x in group(repeats, lambda seed: seed.number)):
        best = max(copies, key=lambda seed: (bool(seed.scores), seed.step))
        kept.append(best)
        text = f"Skipped: it is the same seed as {best.where}, which is counted once."
        notes += [Note(seed.where, text) for seed in copies if seed is not best]
    return kept, notes


def cohorts(seeds: Sequence[Seed], family: FamilyReport) -> tuple[list[Cohort], list[Note]]:
    """One study's seeds as sets of comparable methods, the largest set first."""
    found, notes, keys = [], [], [*family.conditions, *family.switches]
    for task in group(seeds, lambda seed: literal([seed.settings.get(k) for k in keys])):
        for members in _by_budget(task):
            methods = _methods(members, family)
            notes += _tell_apart(methods)
            steps = short(max(seed.budget for seed in members))
            found.append(Cohort(f"{family.describe(members[0].settings)}, {steps} steps", methods))
    return sorted(found, key=lambda cohort: (-len(cohort.seeds), -cohort.budget)), notes


def _experiments(seeds: Sequence[Seed]) -> list[list[Seed]]:
    """Groups of seeds that are repeats: they agree in name, budget, settings and network."""
    found: list[list[Seed]] = []
    for alike in group(seeds, lambda x: (x.study, x.name, x.budget, literal(x.settings))):
        while alike:
            network = network_of(alike[0].record)
            found.append(
                [x for x in alike if same_networks(network_of(x.record), network)] or alike[:1]
            )
            alike = [seed for seed in alike if seed not in found[-1]]
    return found


def _by_budget(seeds: Sequence[Seed]) -> list[list[Seed]]:
    groups: list[list[Seed]] = []
    for seed in sorted(seeds, key=lambda seed: seed.budget):
        if not groups or seed.budget > groups[-1][0].budget * _BUDGET_TOLERANCE:
            groups.append([])
        groups[-1].append(seed)
    return groups


def _methods(seeds: Sequence[Seed], family: FamilyReport) -> list[Series]:
    rank = {algo: place for place, algo in enumerate(family.methods)}

    def order(seed: Seed) -> tuple[Any, ...]:
        place = rank.get(seed.algo, len(rank))
        name = [float(part) if i % 2 else part for i, part in enumerate(_NUMBER.split(seed.name))]
        return place, seed.name != seed.algo, name, len(seed.departures), seed.env, seed.number

    methods: list[Series] = []
    for repeats in _experiments(sorted(seeds, key=order)):
        seed = repeats[0]
        for method in methods:
            if all(_same_method(seed, others[0], family) for others in method.seeds.values()):
                method.seeds[seed.env] = repeats
                break
        else:
            methods.append(Series(label=_title(seed, family), seeds={seed.env: repeats}))
    return methods


def _same_method(a: Seed, b: Seed, family: FamilyReport) -> bool:
    """Whether runs on two games agree, but for settings whose defaults depend on the game."""
    keys = {"algo", "preset", "steps", *family.chosen(a), *family.chosen(b)}
    ours, theirs = _values(a), _values(b)
    agree = a.name == b.name and all(ours.get(key) == theirs.get(key) for key in keys)
    return a.env != b.env and agree and not _code_differs(a, b)


def _code_differs(a: Seed, b: Seed) -> bool:
    """Whether a user's code made different networks of the same standard one and settings."""
    first, second = a.record.get("network", {}), b.record.get("network", {})
    same_settings = a.settings | {"env": None} == b.settings | {"env": None}
    same_start = "standard" in first and first["standard"] == second.get("standard")
    return same_settings and same_start and not same_networks(first, second)


def _values(seed: Seed) -> dict[str, Any]:
    departures = {key: value for key, (value, _) in seed.departures.items()}
    return {**departures, **seed.settings, "steps": seed.budget}


def _title(seed: Seed, family: FamilyReport) -> str:
    """The run's name, with the method's label in place of its name."""
    name = _BEFORE_A_SETTING.sub(", ", seed.name)
    built_in = family.methods.get(seed.algo)
    label = seed.record.get("origin", {}).get("label") or (built_in.label if built_in else None)
    if label and f"{name}-".startswith((f"{seed.algo}-", f"{seed.algo},")):
        return printable(label) + name.removeprefix(seed.algo)
    return name


def _tell_apart(methods: Sequence[Series]) -> list[Note]:
    """Add what differs to the labels of methods that share one, and say so."""
    notes = []
    for namesakes in group(methods, lambda method: method.label):
        if len(namesakes) == 1:
            continue
        label = namesakes[0].label
        for method, detail in zip(namesakes, _differences(namesakes), strict=True):
            method.label = f"{label} ({detail})"
        labels = "; ".join(method.label for method in namesakes)
        notes.append(Note(label, f"Runs with this name differ, so they are kept apart: {labels}."))
    return notes


def _differences(methods: Sequence[Series]) -> list[str]:
    runs = [[seeds[0] for seeds in method.seeds.values()] for method in methods]
    everything = [seed for seeds in runs for seed in seeds]
    keys = {"algo", "preset", "steps", *(key for seed in everything for key in seed.departures)}
    for same_game in group(everything, lambda seed: seed.env):
        values = [seed.settings for seed in same_game]
        keys |= {k for v in values for k in v if any(v[k] != other.get(k) for other in values)}
    shown = {
        key: [distinct(_values(seed).get(key) for seed in seeds) for seeds in runs] for key in keys
    }
    differing = sorted(key for key in keys if len(set(shown[key])) > 1)
    differing = (
        ["algo"] if "algo" in differing and len(set(shown["algo"])) == len(runs) else differing
    )
    details = [", ".join(f"{k}={shown[k][i]}" for k in differing) for i in range(len(runs))]
    if len(set(details)) == len(details):
        return details
    return [seeds[0].where for seeds in runs]
