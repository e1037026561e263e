"""Draws `docs/images/bigfish-minutes.png` from the runs in this folder.

uv run python docs/runs/draw_minutes.py
"""

from pathlib import Path

from matplotlib.figure import Figure

from jaxrl_apdac.base.method import BLUE, GREY, VERMILION
from jaxrl_apdac.report import figures
from jaxrl_apdac.report.learning import smooth
from jaxrl_apdac.report.loading import load

_HERE = Path(__file__).parent
_LINES = {
    "fast": ("apdac-fast", 2010, 400_000, VERMILION),
    "paper": ("apdac", 1385, 3_000_000, BLUE),
    "paper, at Stable-Baselines3's speed": ("apdac", 271, 3_000_000, GREY),
}
"""Each line's run, measured steps a second, smoothing in steps, and colour."""


def _draw() -> Figure:
    figure = Figure(figsize=(5.5, 2.8), layout="constrained")
    axes = figure.subplots()
    for label, (run, speed, window, colour) in _LINES.items():
        (seed, *_), _ = load(_HERE / "bigfish" / run, {"procgen": ()})
        curve = smooth(seed.curves["test/return"], window)
        axes.plot(curve.steps / speed / 60, curve.values, color=colour, label=label)
        axes.plot(seed.budget / speed / 60, seed.scores["test"], "o", color=colour)
    axes.set(xscale="log", xlabel="Minutes of one core", ylabel="Return on unseen BigFish levels")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_ylim(0, 1.35 * axes.get_ylim()[1])
    axes.legend(loc="upper left", ncols=3)
    return figure


if __name__ == "__main__":
    picture = figures.render("bigfish-minutes", "", _draw)
    (_HERE.parent / "images" / f"{picture.name}.png").write_bytes(picture.png)
