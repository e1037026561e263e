"""The report's sections and tables for Atari runs."""

from collections.abc import Sequence
from functools import partial

from jaxrl_apdac.families.atari.methods import METHODS
from jaxrl_apdac.families.atari.report import panels
from jaxrl_apdac.families.players import open_player
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport, Options
from jaxrl_apdac.report.content import Cell, Note, Section, Table
from jaxrl_apdac.report.learning import curve_figure, smoothing
from jaxrl_apdac.report.maps import attention_maps, openings
from jaxrl_apdac.report.protocol import protocol_tables
from jaxrl_apdac.report.scores import UNFINISHED, final_returns, score_caption
from jaxrl_apdac.report.statistics import spread

_SETS = ("train", "test")
_REGIONS = {"attention/objects": "Objects", "attention/background": "Background pixels"}
_CURVES = (
    ("train-curves", "Return on training backgrounds", {"train/return": "Train"}),
    ("test-curves", "Return on test backgrounds", {"test/return": "Test"}),
    (
        "both-agents",
        "Return on training backgrounds, beside that of the agent that sees clean frames",
        {"train/return": "Deployed", "state/train/return": "State agent"},
    ),
)
_HELD_OUT = (
    "Only natural backgrounds have held-out clips. Under the others, test is further episodes "
    "of the training task."
)


def _sections(cohort: Cohort, options: Options) -> list[Section]:
    logged, layout = {name for seed in cohort.seeds for name in seed.curves}, panels.layout(cohort)
    curves = [
        curve_figure(
            cohort,
            options,
            name=name,
            title=f"{title}, with a column per game and a row per background",
            metrics=metrics,
            layout=layout,
            extremes=True,
        )
        for number, (name, title, metrics) in enumerate(_CURVES)
        if logged >= metrics.keys() or not number
    ]
    maps = attention_maps(
        cohort, "test games", partial(openings, open_player, options, sets=["test"])
    )
    measurement = (
        "Returns are the greedy pixel policy's raw scores over whole games. Steps count both "
        f"agents' steps. {smoothing(cohort, options)} Final scores are the last policy's, and are "
        "not smoothed. The paper gives curves but no table, so no scores stand beside ours."
    )
    return [
        Section("Learning curves", [*_other_videos(layout.rows), *curves, _HELD_OUT]),
        Section("Final scores", [_scores(cohort)]),
        Section("Attention", [_attention(cohort), *maps]),
        Section("Protocol", [measurement, *protocol_tables(cohort)]),
    ]


def _other_videos(backgrounds: Sequence[str]) -> list[Note]:
    if sum(background.startswith("natural") for background in backgrounds) < 2:
        return []
    text = "They are never pooled: each bank of clips counts as a background of its own."
    return [Note("Runs differ in their videos", text)]


def _scores(cohort: Cohort) -> Table | Note:
    if not (rows := final_returns(cohort, _SETS)):
        return UNFINISHED
    caption = score_caption(cohort, "Final score", rows.values(), "episodes per seed and set")
    return Table(
        name="scores",
        caption=f"{caption} {_HELD_OUT}",
        header=["Game", "Background", "Set", *(method.label for method in cohort.methods)],
        rows=[
            [*labels, name, *rows[panel, name]]
            for panel, labels in panels.games_and_backgrounds(cohort).items()
            for name in _SETS
            if (panel, name) in rows
        ],
        digits=1,
    )


def _attention(cohort: Cohort) -> Table | str:
    rows: list[list[Cell]] = []
    for panel, labels in panels.games_and_backgrounds(cohort).items():
        for method in cohort.methods:
            found = [seed.curves for seed in method.finished(panel)]
            cells = [spread([c[key].values[-1] for c in found if key in c]) for key in _REGIONS]
            if any(cells):
                rows.append([*labels, method.label, *cells])
    if not rows:
        return "No finished seed has pixel attention."
    return Table(
        name="attention",
        caption=(
            f"Mean pixel attention at the last evaluation ({cohort.title}), from 0 to 1, ± the "
            "standard deviation over seeds. A good mask is high on objects alone."
        ),
        header=["Game", "Background", "Method", *_REGIONS.values()],
        rows=rows,
    )


REPORT = FamilyReport(
    conditions=(),
    describe=lambda _: "Atari",
    methods=METHODS,
    default_preset=None,
    sections=_sections,
    chosen=lambda seed: seed.departures.keys() - panels.BANK,
    relabel=panels.relabel,
    needs=("background",),
)
