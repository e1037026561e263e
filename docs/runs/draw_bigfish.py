"""Draws `docs/images/bigfish-curves.png` from the runs in this folder.

uv run python docs/runs/draw_bigfish.py
"""

from pathlib import Path

from matplotlib.figure import Figure

from jaxrl_apdac.base import words
from jaxrl_apdac.families.methods import PROCGEN_METHODS
from jaxrl_apdac.report import figures, published
from jaxrl_apdac.report.learning import band, smooth
from jaxrl_apdac.report.loading import Seed, load

_HERE = Path(__file__).parent
_BUDGET = 25_000_000
_WINDOW = 1_000_000
_SETS = {"train": "Training levels", "test": "Unseen levels"}


def _lines(seeds: list[Seed], levels: str) -> list[figures.Line]:
    lines = []
    for algo, method in PROCGEN_METHODS.items():
        curves = [smooth(x.curves[f"{levels}/return"], _WINDOW) for x in seeds if x.algo == algo]
        if curves:
            label = f"{method.label}, {words.count(len(curves), 'seed')}"
            lines.append(figures.Line(label, method.style, band(curves)))
    return lines


def _draw() -> Figure:
    seeds, _ = load(_HERE / "bigfish/apdac", {"procgen": ()})
    panels = {title: _lines(seeds, levels) for levels, title in _SETS.items()}
    shown = {title: published.ppo_milestones("bigfish", levels) for levels, title in _SETS.items()}
    behind = published.ppo_curves(shown, _BUDGET)._replace(label="OpenAI's PPO, 3 seeds")
    figure = figures.curve_grid(panels, "Return on BigFish", [_BUDGET], behind=behind)
    train, test = figure.axes
    score = published.TEST_COLUMNS["IDAAC [1]"]["bigfish"].mean
    style = PROCGEN_METHODS["idaac"].style
    test.plot(_BUDGET, score, color=style.colour, marker=style.marker, markersize=5)
    place = {"xytext": (3, 5), "textcoords": "offset points", "ha": "right", "va": "bottom"}
    test.annotate("IDAAC as published", (_BUDGET, score), color=style.colour, **place)
    top = 1.05 * max(train.get_ylim()[1], test.get_ylim()[1])  # This leaves room for the label.
    for axes in (train, test):
        axes.set_ylim(0, top)
    return figure


if __name__ == "__main__":
    picture = figures.render("bigfish-curves", "", _draw)
    (_HERE.parent / "images" / f"{picture.name}.png").write_bytes(picture.png)
