"""A grid of scenes and the attention that each method pays to them."""

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol, cast

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from jaxrl_apdac.interface import InputError
from jaxrl_apdac.playback.saved import Player, Request, Saved, read_saved
from jaxrl_apdac.report import figures
from jaxrl_apdac.report.cohorts import Cohort, Options
from jaxrl_apdac.report.content import Note, Picture
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.runs.records import POLICY
from jaxrl_apdac.training.execution import Execution

type Panels = Mapping[str, NDArray[np.uint8]]
"""Pictures of some scenes, under `frame` and `attention`."""
type _Row = Mapping[str, NDArray[np.uint8]]
"""Each set's pictures."""
type _Draw = Callable[[Seed], Mapping[str, Panels]]

_SCENES = 6


class _Player(Protocol):
    @property
    def sets(self) -> list[str]: ...

    def openings(self, name: str, saved: Saved, count: int) -> Panels: ...


def attention_maps(cohort: Cohort, scenes: str, draw: _Draw) -> list[Picture | Note]:
    """A figure per task, of the sets that `draw` gives. `scenes` says what those hold."""
    items: list[Picture | Note] = []
    names: set[str] = set()
    for place, task in enumerate(cohort.games, 1):
        name = "-".join(["attention", *re.findall(r"[a-z0-9]+", task.lower()[:80])])
        names.add(name := f"{name}--{place}" if name in names else name)
        items += _task_maps(cohort, task, name, scenes, draw)
    return items


def openings(
    open_player: Callable[..., Player], options: Options, seed: Seed, sets: Sequence[str]
) -> dict[str, Panels]:
    """A row's worth of scenes, from those of `sets` that the run has."""
    saved = read_saved(seed.path / POLICY)
    origin = saved.header.get("origin", {})
    needs_code = "env" in origin or ("algo" in origin and saved.header["network"]["kind"] == "own")
    if needs_code and not options.import_code:
        raise InputError("they need your own code. To run it, add --import-code.")
    opened = open_player(saved, Request(), Execution.choose(), import_code=options.import_code)
    player = cast("_Player", opened)
    names = [name for name in sets if name in player.sets]
    return {name: player.openings(name, saved, _SCENES // len(names)) for name in names}


def _task_maps(
    cohort: Cohort, task: str, name: str, scenes: str, draw: _Draw
) -> list[Picture | Note]:
    """From each method's lowest-numbered seed, so that none is picked for its looks."""
    rows: list[tuple[str, _Row]] = []
    notes: list[Picture | Note] = []
    shown, frames = [], None
    for method in cohort.methods:
        seeds = [seed for seed in method.seeds.get(task, []) if "attention_layers" in seed.settings]
        if not (seed := next((s for s in seeds if (s.path / POLICY).exists()), None)):
            continue
        try:
            panels = draw(seed)
        except InputError as error:
            notes.append(Note(seed.where, f"No attention maps: {error}"))
            continue
        seen = {key: pictures["frame"] for key, pictures in panels.items()}
        if frames is None or not all(map(np.array_equal, seen.values(), frames.values())):
            rows.append(("frame", frames := seen))
        rows.append((method.label, {key: p["attention"] for key, p in panels.items()}))
        shown.append(f"{method.label}, seed {seed.number}")
    if not rows:
        return notes
    caption = (
        f"Pixel attention on the first {scenes} of {task} ({cohort.title}); white is 1 and "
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
