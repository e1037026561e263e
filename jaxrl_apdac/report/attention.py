"""What the reports on control tasks and on Atari share: each method's pixel attention."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.words import printable
from jaxrl_apdac.families.registry import CodeNeededError, open_player
from jaxrl_apdac.policies.saved import Request, read_saved
from jaxrl_apdac.report import figures
from jaxrl_apdac.report.cohorts import Cohort, Options
from jaxrl_apdac.report.content import Cell, Item, Note, Section, Table
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.report.statistics import spread
from jaxrl_apdac.runs.records import POLICY
from jaxrl_apdac.training.execution import Execution

type _Panels = Mapping[str, NDArray[np.uint8]]
"""Pictures of some scenes, under `frame` and `attention`."""
type _Row = Mapping[str, NDArray[np.uint8]]
"""Each set's pictures."""

_SCENES = 6


def attention_section[Key: tuple[str, ...]](
    cohort: Cohort,
    options: Options,
    labels: Sequence[str],
    regions: Mapping[str, str],
    means: Mapping[Key, Sequence[Mapping[str, float]]],
    sets: Sequence[str],
) -> Section:
    """A table of each seed's `means` by region, and a figure per task of scenes from `sets`.

    `labels` heads the parts of a row's key, and `regions` maps each region to its heading.
    """
    rows: list[list[Cell]] = [
        [*key, *cells]
        for key, seeds in means.items()
        if any(cells := [spread([x[name] for x in seeds if name in x]) for name in regions])
    ]
    caption = (
        f"Mean pixel attention at the last evaluation ({cohort.title}), from 0 to 1, ± the "
        "standard deviation over seeds. A good mask is high on the task's objects alone."
    )
    table = Table("attention", caption, [*labels, *regions.values()], rows)
    items: list[Item] = [table if rows else "No finished seed has pixel attention."]
    names: set[str] = set()
    for place, task in enumerate(cohort.games, 1):
        name = "-".join(["attention", *re.findall(r"[a-z0-9]+", task.lower()[:80])])
        names.add(name := f"{name}--{place}" if name in names else name)
        items += _maps(cohort, options, task, name, sets)
    return Section("Attention", items)


def _openings(seed: Seed, options: Options, sets: Sequence[str]) -> dict[str, _Panels]:
    """A row's worth of scenes, from those of `sets` that the run has."""
    saved = read_saved(seed.path / POLICY)
    if saved.header["study"] != seed.family:
        raise InputError("its policy belongs to another kind of run.")
    player = open_player(saved, Request(), Execution.choose(), import_code=options.import_code)
    names = [name for name in sets if name in player.sets]
    return {name: player.openings(name, saved, _SCENES // len(names)) for name in names}


def _maps(
    cohort: Cohort, options: Options, task: str, name: str, sets: Sequence[str]
) -> list[Item]:
    """From each method's lowest-numbered seed, so that none is picked for its looks."""
    rows: list[tuple[str, _Row]] = []
    notes: list[Item] = []
    shown, frames = [], None
    for method in cohort.methods:
        seeds = [seed for seed in method.seeds.get(task, []) if "attention_layers" in seed.settings]
        if not (seed := next((s for s in seeds if (s.path / POLICY).exists()), None)):
            continue
        try:
            panels = _openings(seed, options, sets)
        except InputError as error:
            cause = "they need your own code. To run it, add --import-code."
            cause = cause if isinstance(error, CodeNeededError) else printable(str(error))
            notes.append(Note(seed.where, f"No attention maps: {cause}"))
            continue
        seen = {key: pictures["frame"] for key, pictures in panels.items()}
        if frames is None or not all(map(np.array_equal, seen.values(), frames.values())):
            rows.append(("frame", frames := seen))
        rows.append((method.label, {key: p["attention"] for key, p in panels.items()}))
        shown.append(f"{method.label}, seed {seed.number}")
    if not rows:
        return notes
    caption = (
        f"Pixel attention on the first test scenes of {task} ({cohort.title}); white is 1 and "
        f"black 0. Shown: {'; '.join(shown)}."
    )
    return [figures.render(name, caption, partial(_grid, rows)), *notes]


def _grid(rows: list[tuple[str, _Row]]) -> Figure:
    figure = Figure(figsize=(7, 0.25 + 1.1 * len(rows)))
    grid = figure.subplots(len(rows), _SCENES, squeeze=False)
    for number, (panels, (label, sets)) in enumerate(zip(grid, rows, strict=True)):
        pictures = [(name, picture) for name, of_set in sets.items() for picture in of_set]
        for axes, (name, picture) in zip(panels, pictures, strict=True):
            axes.imshow(picture, interpolation="nearest")
            axes.set(xticks=[], yticks=[], title="" if number else name, frame_on=False)
        panels[0].set_ylabel(textwrap.fill(label.replace("=", " = "), 16))
    return figure
