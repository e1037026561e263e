"""The kinds of figure, drawn at the size that they have in a paper."""

import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from jaxrl_apdac.base.method import Style
from jaxrl_apdac.base.words import short
from jaxrl_apdac.report.content import Floats, Interval, Picture

_PAGE_WIDTH = 7.0
_GREY = "#555555"
_DASHES = (0, (3, 1.5))
_REFERENCE = Style("black", "x")
_RC: dict[str, Any] = {
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 8.5,
    "axes.titlepad": 4,
    "figure.constrained_layout.hspace": 0.06,
    "figure.constrained_layout.use": True,
    "figure.labelsize": 8,
    "font.size": 8,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a run's name may hold dollar signs
    **{f"{axis}tick.labelsize": 7 for axis in "xy"},
    **{f"{axis}tick.major.size": 2 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}


class Band(NamedTuple):
    """Several seeds' curves, summarised at each of `steps`."""

    steps: Floats
    mean: Floats
    std: Floats
    """The sample standard deviation. It is NaN where there is only one seed."""
    complete: NDArray[np.bool_]
    """Whether every seed has data at each step."""
    minimum: Floats
    maximum: Floats


class Line(NamedTuple):
    """One method's learning curve in one panel."""

    label: str
    style: Style
    band: Band
    dashed: bool = False
    extremes: bool = False
    """Whether to shade from the worst seed to the best, in place of a standard deviation."""


class Milestones(NamedTuple):
    """A mean and a standard deviation over runs, at a few steps."""

    steps: Floats
    mean: Floats
    std: Floats


class Reference(NamedTuple):
    """Someone else's learning curves, to be drawn behind the user's."""

    label: str
    citation: str
    """The sentences that the figure's caption ends with."""
    panels: Mapping[str, Milestones]
    joined_up_to: float
    """A line joins the milestones up to this step, and any later ones stand alone."""


class PanelLayout(NamedTuple):
    """A layout of panels in rows and columns, in which each column shares its vertical scale."""

    rows: Sequence[str]
    columns: Mapping[str, Sequence[str]]
    """For each column's title, the names of the panels below it."""


class Row(NamedTuple):
    """One method's estimates in a plot of intervals or of profiles."""

    label: str
    style: Style
    intervals: Sequence[Interval]


def render(name: str, caption: str, draw: Callable[[], Figure]) -> Picture:
    """Draw and save in the report's style, whatever the user's matplotlib settings are."""
    png, pdf = io.BytesIO(), io.BytesIO()
    with matplotlib.style.context(["default", _RC]):
        figure = draw()
        figure.savefig(png, format="png", dpi=250)
        figure.set_layout_engine("none")  # the layout is slow, and the PDF can reuse it
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, caption, png.getvalue(), pdf.getvalue(), figure.get_figwidth())


def curve_grid(
    panels: Mapping[str, Sequence[Line]],
    ylabel: str,
    budgets: Sequence[int],
    dashes: Sequence[str] = (),
    layout: PanelLayout | None = None,
    behind: Reference | None = None,
) -> Figure:
    """Draw a panel of curves per game. `dashes` labels the solid and the dashed lines.

    The steps are on a logarithmic scale if the shortest budget would otherwise be squeezed.
    """
    shortest, budget = min(budgets), max(budgets)
    layout = layout or PanelLayout([""], {title: [title] for title in panels})
    blocks = math.ceil(len(layout.columns) / 4)
    columns, rows = math.ceil(len(layout.columns) / blocks), blocks * len(layout.rows)
    width, height = {1: (4.2, 2.5), 2: (_PAGE_WIDTH, 2.2)}.get(columns, (_PAGE_WIDTH, 1.5))
    height = min(height, 1.7) if len(layout.rows) > 1 else height
    figure = Figure(figsize=(width, rows * height + 0.3))
    grid = figure.add_gridspec(rows, columns)
    styles = {line.label: line.style for lines in panels.values() for line in lines}
    for place, (title, names) in enumerate(layout.columns.items()):
        (block, column), top = divmod(place, columns), None
        for row, name in enumerate(names):
            axes = figure.add_subplot(grid[block * len(names) + row, column], sharey=top)
            axes.set(xlim=(0, budget * 1.02), title="" if row else _wrap(title))
            axes.set_ylabel("" if column else layout.rows[row].replace(", ", "\n"))
            top = top or axes
            bins = 6 if columns < 3 else 4
            axes.xaxis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 5, 10], integer=True))
            if 5 * shortest < budget:
                axes.set(xlim=(shortest / 25, budget * 1.1), xscale="log")
                axes.xaxis.set(major_locator=LogLocator(), minor_formatter=NullFormatter())
            axes.xaxis.set_major_formatter(lambda steps, _: short(steps))
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            for line in panels.get(name, ()):
                _draw_band(axes, line, list(styles).index(line.label) / len(styles))
            if behind and name in behind.panels:
                _draw_milestones(axes, behind.panels[name], behind.joined_up_to)
            if name not in panels:
                axes.grid(visible=False)
                axes.text(0.5, 0.5, "no data", color=_GREY, ha="center", transform=axes.transAxes)
    figure.supxlabel("Environment steps")
    below_legend = figure.get_figheight()
    _add_legend(figure, styles | ({behind.label: _REFERENCE} if behind else {}), dashes)
    figure.supylabel(ylabel, y=(below_legend / 2 + 0.1) / figure.get_figheight())
    return figure


def interval_plot(
    rows: Sequence[Row],
    titles: Sequence[str],
    xlabel: str,
    footnote: str,
    *,
    probability: bool = False,
) -> Figure:
    """Draw a panel per title, with each row's estimate and interval.

    If the estimates are probabilities, set `probability` to fix the axis from 0 to 1.
    """
    labels = [_wrap(row.label) for row in rows]
    lines = max(label.count("\n") for label in labels)
    width = _PAGE_WIDTH if len(titles) > 1 else 4.6
    figure = Figure(figsize=(width, 0.65 + len(rows) * (0.21 + 0.12 * lines)))
    panels = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
    for column, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        for y, (_, style, intervals) in enumerate(rows):
            value, low, high = intervals[column]
            if low is not None and high is not None:
                axes.barh(y, high - low, 0.6, low, color=style.colour, alpha=0.4, linewidth=0)
            axes.plot(
                value, y, marker=style.marker, color=style.colour, markersize=4, clip_on=False
            )
        axes.set(title=title, ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), labels, fontsize=8)
        axes.tick_params(axis="y", length=0, grid_alpha=0)
        axes.use_sticky_edges = False
        axes.margins(x=0.1)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        if probability:
            axes.set(xlim=(-0.02, 1.02), xticks=np.linspace(0, 1, 5))
            axes.axvline(0.5, color=_GREY, linewidth=0.7, linestyle=_DASHES, zorder=1)
        axes.set_xlabel(xlabel, fontsize=7 if len(titles) > 1 else 8)
    _add_footnote(figure, footnote)
    return figure


def profile_plot(rows: Sequence[Row], thresholds: Floats, xlabel: str, footnote: str) -> Figure:
    """Draw a line per row, whose estimates are the share of scores above each threshold."""
    figure = Figure(figsize=(4.6, 2.7))
    axes = figure.add_subplot(xlabel=xlabel, ylabel="Share of runs with score > τ")
    for place, (_, style, intervals) in enumerate(rows):
        value, low, high = np.array(intervals, dtype=float).T
        axes.fill_between(thresholds, low, high, color=style.colour, alpha=0.16, linewidth=0)
        marks = _marker_points(len(thresholds), place / len(rows))
        axes.plot(thresholds, value, color=style.colour, marker=style.marker, markevery=marks)
    axes.set(xlim=thresholds[[0, -1]], ylim=(-0.02, 1.02))
    _add_legend(figure, {row.label: row.style for row in rows})
    _add_footnote(figure, footnote)
    return figure


def _draw_band(axes: Axes, line: Line, offset: float) -> None:
    (steps, mean, std, complete, minimum, maximum), (colour, marker) = line.band, line.style
    low, high = (minimum, maximum) if line.extremes else (mean - std, mean + std)
    line_style: dict[str, Any] = {"color": colour, "linestyle": _DASHES if line.dashed else "-"}
    alpha = 0.1 if line.dashed else 0.18
    axes.fill_between(steps, low, high, color=colour, alpha=alpha, linewidth=0)
    if len(steps) == 1:  # a band needs two points
        axes.vlines(steps, low, high, color=colour, alpha=2 * alpha, linewidth=3)
    if not complete.all():
        axes.plot(steps, mean, linewidth=0.6, alpha=0.6, **line_style)
    if complete.any():
        axes.plot(
            steps[complete],
            mean[complete],
            linewidth=0.9 if line.dashed else 1.2,
            marker=marker,
            markevery=_marker_points(int(complete.sum()), offset),
            markerfacecolor="white" if line.dashed else colour,
            markeredgewidth=0.6,
            **line_style,
        )


def _draw_milestones(axes: Axes, milestones: Milestones, joined_up_to: float) -> None:
    (steps, mean, std), joined = milestones, milestones.steps <= joined_up_to
    style: dict[str, Any] = {"color": _REFERENCE.colour, "alpha": 0.7, "zorder": 1.5}
    axes.plot(steps[joined], mean[joined], linewidth=0.6, **style)
    axes.plot(steps, mean, _REFERENCE.marker, markeredgewidth=0.6, **style)
    axes.vlines(steps, mean - std, mean + std, linewidth=0.6, **style)


def _marker_points(points: int, offset: float) -> list[int]:
    """Choose a few points for a line's markers. `offset`, from 0 to 1, staggers the lines."""
    return sorted({int(points * (place + 0.2 + 0.75 * offset) / 3) for place in range(3)})


def _add_legend(figure: Figure, styles: Mapping[str, Style], dashes: Sequence[str] = ()) -> None:
    handles = [Line2D([], [], color=s.colour, marker=s.marker, ms=4) for s in styles.values()]
    handles += [Line2D([], [], color=_GREY, linestyle=s) for s in ("-", _DASHES)][: len(dashes)]
    labels = [_wrap(label) for label in [*styles, *dashes]]
    longest = max(len(part) for label in labels for part in label.split("\n"))
    if sum(map(len, labels)) > 150:  # as in a sweep; one narrow column would dwarf the curves
        figure.set_figwidth(_PAGE_WIDTH)
    rows = math.ceil(len(labels) / max(1, figure.get_figwidth() // (0.45 + 0.075 * longest)))
    legend = figure.legend(
        handles,
        ["-"] * len(labels),  # matplotlib can drop a label that starts with an underscore
        loc="outside upper center",
        ncols=math.ceil(len(labels) / rows),
        columnspacing=1.2,
        handletextpad=0.5,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    lines = 1 + max(label.count("\n") for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.17 * rows * lines)


def _add_footnote(figure: Figure, footnote: str) -> None:
    lines = textwrap.wrap(footnote, int(figure.get_figwidth() * 19))
    height = 0.1 * len(lines) + 0.05
    figure.set_figheight(figure.get_figheight() + height)
    figure.text(0.5, 0.01, "\n".join(lines), ha="center", va="bottom", fontsize=6, color=_GREY)
    share = height / figure.get_figheight()
    figure.set_layout_engine("constrained", rect=(0, share, 1, 1 - share))


def _wrap(label: str) -> str:
    longest = max(map(len, label.split()), default=0)  # a `setting=value` stays whole
    return textwrap.fill(label, min(max(30, longest), 48), break_on_hyphens=False)
