"""Which seeds are repeats of one method, and the label and colour that each method gets."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from jaxrl_apdac.base.method import Style
from jaxrl_apdac.base.words import distinct, literal, printable, short
from jaxrl_apdac.networks.descriptions import same_networks
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport, Series
from jaxrl_apdac.report.content import Note
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.runs.stored import network_of

# Budgets are rounded down to whole iterations, so one `--steps` gives slightly different ones.
_BUDGET_TOLERANCE = 1.01
# A sweep's runs are named as in `ppo,gamma=0.9,critic_hidden=64,64`.
_BEFORE_A_SETTING = re.compile(r",(?=[\w-]+=)")
_NUMBER = re.compile(r"(\d+\.?\d*(?:e[-+]?\d+)?)")
# Paul Tol's, which colour-blind readers can tell apart. Black is kept for published curves.
_SPARE_COLOURS = ("#332288", "#44AA99", "#882255", "#999933", "#88CCEE", "#AA4499", "#117733")
_SPARE_MARKERS = ("P", "X", "*", "<", ">", "p", "h")


def group[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def in_natural_order(text: str) -> list[Any]:
    """A key that sorts `50 levels` before `200 levels`."""
    return [float(part) if i % 2 else part for i, part in enumerate(_NUMBER.split(text))]


def with_users_code(seeds: Sequence[Seed]) -> tuple[list[Seed], list[Note]]:
    """Make each version of a user's environment a game of its own.

    A seed of a release that recorded no code joins its namesakes, if their code is all the same.
    """
    code, notes = {seed: dict(seed.code) for seed in seeds}, []
    games = {seed: seed.env for seed in seeds}

    def complete(part: str, namesakes: Sequence[Seed]) -> None:
        digests = {seed.code[part] for seed in namesakes if part in seed.code}
        for seed in (x for x in namesakes if len(digests) == 1 and "code" not in x.record):
            [code[seed][part]] = digests
            text = f"It records no code, so its {part} is taken to be that of the later runs."
            notes.append(Note(seed.where, text))

    derived = [seed for seed in seeds if "derived_from" in seed.record.get("origin", {})]
    for namesakes in group(derived, lambda seed: (seed.algo, seed.name)):
        complete("method", namesakes)
    for namesakes in group(seeds, lambda seed: seed.env):
        complete("environment", namesakes)
        if len({code[seed].get("environment") for seed in namesakes}) > 1:
            games |= {x: f"{x.env}, code {_short(code[x].get('environment'))}" for x in namesakes}
            text = "Your code for it differs between runs, so each version counts as another game."
            notes.append(Note(namesakes[0].env, text))
    return [replace(seed, env=games[seed], code=code[seed]) for seed in seeds], notes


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


def cohorts(seeds: Sequence[Seed], family: FamilyReport) -> list[tuple[Cohort, list[Note]]]:
    """One study's seeds as sets of comparable methods, each with notes on how they differ."""
    found, keys = [], family.conditions
    for task in group(seeds, lambda seed: literal([seed.settings.get(k) for k in keys])):
        by_budget, methods, notes = _by_budget(task), [], []
        budgets = [short(members[-1].budget) for members in by_budget]
        for steps, members in zip(budgets, by_budget, strict=True):
            methods += (alike := _methods(members, family))
            notes += _tell_apart(alike, family)
            for method in alike:
                if len(budgets) > 1 and "steps=" not in method.first.name:
                    method.label += f", {steps} steps"
        first, *others = budgets
        if others:
            text = f"Runs of {distinct(budgets)} steps are shown side by side, and never pooled."
            notes.insert(0, Note("Budgets differ", text))
        title = f"{family.describe(task[0].settings)}, {' to '.join([first, *others[-1:]])} steps"
        found.append((Cohort(title, methods), notes + _tell_apart(methods, family)))
    _assign_styles([cohort for cohort, _ in found], family)
    return sorted(found, key=lambda pair: in_natural_order(pair[0].title))


def _experiments(seeds: Sequence[Seed]) -> list[list[Seed]]:
    """Groups of seeds that are repeats: they agree in name, budget, settings, code and network."""
    found: list[list[Seed]] = []
    for alike in group(seeds, lambda x: (x.family, x.env, x.name, literal(_choices(x)))):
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
        name = in_natural_order(seed.name)
        return place, seed.name != seed.algo, name, len(_choices(seed)), seed.env, seed.number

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
    if a.env == b.env or a.name != b.name or _network_differs(a, b):
        return False
    differing = _differing([a, b])
    return not differing or differing <= set(family.adapted(a)) & set(family.adapted(b))


def _network_differs(a: Seed, b: Seed) -> bool:
    """Whether a user's code made different networks of the same standard one and settings."""
    first, second = a.record.get("network", {}), b.record.get("network", {})
    same_settings = a.settings | {"env": None} == b.settings | {"env": None}
    same_start = "standard" in first and first["standard"] == second.get("standard")
    return same_settings and same_start and not same_networks(first, second)


def _choices(seed: Seed) -> dict[str, Any]:
    """All that decides what a seed learns on its game.

    Settings at their defaults are left out, because a seed of an older release may not record them.
    """
    changed = {k: x for k, x in seed.settings.items() if k != "env" and x != seed.defaults.get(k)}
    return changed | {"steps": seed.budget, "method code": seed.code.get("method")}


def _differing(seeds: Sequence[Seed]) -> set[str]:
    choices = [_choices(seed) for seed in seeds]
    return {k for x in choices for k in x if any(x[k] != other.get(k) for other in choices)}


def _short(digest: str | None) -> str:
    return digest[:8] if digest else "unrecorded"


def _title(seed: Seed, family: FamilyReport) -> str:
    """The run's name, with the method's label in place of its name."""
    name = _BEFORE_A_SETTING.sub(", ", seed.name)
    built_in = family.methods.get(seed.algo)
    label = seed.record.get("origin", {}).get("label") or (built_in.label if built_in else None)
    if label and f"{name}-".startswith((f"{seed.algo}-", f"{seed.algo},")):
        return printable(label) + name.removeprefix(seed.algo)
    return name


def _tell_apart(methods: Sequence[Series], family: FamilyReport) -> list[Note]:
    """Add what differs to the labels of methods that share one, and say so."""
    notes = []
    for namesakes in group(methods, lambda method: method.label):
        if len(namesakes) == 1:
            continue
        label = namesakes[0].label
        for method, detail in zip(namesakes, _differences(namesakes, family), strict=True):
            method.label = f"{label} ({detail})"
        changed = len({method.first.code.get("method") for method in namesakes}) > 1
        cause = "Your code for this method" if changed else "A setting or the network"
        labels = "; ".join(method.label for method in namesakes)
        notes.append(
            Note(label, f"{cause} differs between runs, so they are kept apart: {labels}.")
        )
    return notes


def _differences(methods: Sequence[Series], family: FamilyReport) -> list[str]:
    def value(seed: Seed, key: str) -> object:
        given = _choices(seed).get(key, seed.defaults.get(key))
        return _short(given) if key == "method code" else given

    runs = [[seeds[0] for seeds in method.seeds.values()] for method in methods]
    everything = [seed for seeds in runs for seed in seeds]
    keys = _differing(everything) - set.intersection(*(set(family.adapted(x)) for x in everything))
    keys = keys.union(*map(_differing, group(everything, lambda seed: seed.env)))
    shown = {key: [distinct(value(x, key) for x in seeds) for seeds in runs] for key in keys}
    differing = sorted(key for key in keys if len(set(shown[key])) > 1)
    if len(set(shown.get("algo", ()))) == len(runs):
        differing = ["algo"]
    details = [", ".join(f"{k}={shown[k][i]}" for k in differing) for i in range(len(runs))]
    return details if len(set(details)) == len(details) else [seeds[0].where for seeds in runs]


def _assign_styles(cohorts: Sequence[Cohort], family: FamilyReport) -> None:
    """Give each label its algorithm's style, or a spare one if that is taken in the same figure."""
    members = [(method, place) for place, cohort in enumerate(cohorts) for method in cohort.methods]
    members.sort(key=lambda member: member[0].first.name != member[0].first.algo)
    usual = {name: row.style for name, row in family.methods.items() if row.style}
    shown = {method.first.algo for method, _ in members}
    colours = [*_SPARE_COLOURS, *(x.colour for name, x in usual.items() if name not in shown)]
    # Each round of the colours starts one marker later, so every pairing comes before any repeat.
    spare = itertools.cycle(
        Style(colour, _SPARE_MARKERS[(turn + place) % len(_SPARE_MARKERS)])
        for turn in range(len(_SPARE_MARKERS))
        for place, colour in enumerate(colours)
    )
    taken: set[tuple[Style, int]] = set()
    for same_label in group(members, lambda member: member[0].label):
        style = usual.get(same_label[0][0].first.algo)
        if style is None or any((style, place) in taken for _, place in same_label):
            style = next(spare)
        for method, place in same_label:
            method.style = style
            taken.add((style, place))
