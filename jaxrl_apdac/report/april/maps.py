"""A grid of scenes and the attention that each method pays to them."""

import textwrap
from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from jaxrl_apdac.interface import InputError
from jaxrl_apdac.report import figures
from jaxrl_apdac.report.content import Note, Picture
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.report.study import Cohort
from jaxrl_apdac.runs.records import POLICY

type _Row = Mapping[str, NDArray[np.uint8]]
"""Each set's pictures."""

_SCENES = 6


def attention_maps(cohort: Cohort, task: str) -> list[Picture | Note]:
    """From each method's lowest-numbered seed, so that none is picked for its looks."""
    rows: list[tuple[str, _Row]] = []
    notes: list[Picture | Note] = []
    shown, frames = [], None
    for method in cohort.methods:
        seeds = [seed for seed in method.seeds.get(task, []) if "attention_layers" in seed.settings]
        if not (seed := next((s for s in seeds if (s.path / POLICY).exists()), None)):
            continue
        try:
            panels = _draw(seed)
        except InputError as error:
            notes.append(Note(seed.where, f"No attention maps: {error}"))
            continue
        own = {name: pictures["frame"] for name, pictures in panels.items()}
        if frames is None or not np.array_equal(own["inter"], frames["inter"]):
            rows.append(("frame", frames := own))
        rows.append((method.label, {name: p["attention"] for name, p in panels.items()}))
        shown.append(f"{method.label}, seed {seed.number}")
    if not rows:
        return notes
    caption = (
        f"Pixel attention on the first held-out scenes of {task} ({cohort.title}); white is 1 and "
        f"black 0. Shown: {'; '.join(shown)}."
    )
    return [figures.render(f"attention-{task}", caption, partial(_grid, rows)), *notes]


def _draw(seed: Seed) -> dict[str, dict[str, NDArray[np.uint8]]]:
    from jaxrl_apdac.playback.april import AprilPlayer  # only this figure needs the simulators
    from jaxrl_apdac.playback.saved import Request, read_saved
    from jaxrl_apdac.training.tuning import Tuning

    saved = read_saved(seed.path / POLICY)
    player = AprilPlayer(saved.header, Request(), Tuning.choose())
    names = [name for name in ("inter", "ext-8") if name in player.sets]
    return {name: player.openings(name, saved, _SCENES // len(names)) for name in names}


def _grid(rows: list[tuple[str, _Row]]) -> Figure:
    figure = Figure(figsize=(7, 0.25 + 1.1 * len(rows)))
    grid = figure.subplots(len(rows), _SCENES, squeeze=False)
    for number, (panels, (label, sets)) in enumerate(zip(grid, rows, strict=True)):
        pictures = [(name, picture) for name, own in sets.items() for picture in own]
        for axes, (name, picture) in zip(panels, pictures, strict=True):
            axes.imshow(picture, interpolation="nearest")
            axes.set(xticks=[], yticks=[], title="" if number else name, frame_on=False)
        panels[0].set_ylabel(textwrap.fill(label, 16))
    return figure
