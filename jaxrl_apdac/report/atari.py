"""The report's sections for Atari runs. Each game and background counts as a separate game."""

import re
from dataclasses import replace

from jaxrl_apdac.base.words import literal, printable
from jaxrl_apdac.families.methods import ATARI_METHODS
from jaxrl_apdac.report import tables
from jaxrl_apdac.report.attention import attention_section
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport, Options
from jaxrl_apdac.report.content import Note, Section
from jaxrl_apdac.report.figures import PanelLayout
from jaxrl_apdac.report.learning import curve_figure
from jaxrl_apdac.report.loading import Seed

_BANK = ("videos", "video_frames")
"""The settings that decide which frames a natural background shows."""
_ORDER = ("none", "noise", "added-noise", "natural")
_SWEPT = re.compile(r",(background|videos|video[-_]frames)=.*?(?=,[\w-]+=|$)")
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
_MEASUREMENT = (
    "Returns are the greedy pixel policy's raw scores over whole games. Steps count both agents' "
    "steps. The paper gives curves but no table, so no scores stand beside ours."
)


def _sections(cohort: Cohort, options: Options) -> list[Section]:
    panels = _games_and_backgrounds(cohort)
    backgrounds = sorted({background for _, background in panels.values()}, key=_rank)
    columns = {game: [f"{game} ({row})" for row in backgrounds] for game, _ in panels.values()}
    layout = PanelLayout(backgrounds, columns)
    main, *curves = (
        curve_figure(cohort, options, *curve, layout=layout, extremes=True) for curve in _CURVES
    )
    answer = [*tables.ranking(cohort, ["test", "train"], _HELD_OUT), main]
    if sum(background.startswith("natural") for background in backgrounds) > 1:
        text = "They are never pooled: each bank of clips counts as a background of its own."
        answer.append(Note("Runs differ in their videos", text))
    returns = tables.final_returns(cohort, ["train", "test"])
    rows = {(*panels[x], name): returns[x, name] for x in panels for y, name in returns if x == y}
    labels = ["Game", "Background", "Set"]
    scores = tables.score_table(cohort, "scores", "Final score", labels, rows, {}, _HELD_OUT)
    attention = {
        (*key, method.label): [
            {name: curve.values[-1] for name, curve in seed.curves.items()}
            for seed in method.finished(panel)
        ]
        for panel, key in panels.items()
        for method in cohort.methods
    }
    return [
        Section("Ranking", answer),
        Section("More curves and final scores", [*curves, scores]),
        attention_section(cohort, options, [*labels[:2], "Method"], _REGIONS, attention, ["test"]),
        tables.protocol_section(cohort, _MEASUREMENT),
    ]


def _relabel(seeds: list[Seed]) -> list[Seed]:
    """Move each seed's background from its run's name to its game's name.

    If the runs differ in their bank of videos, the game's name tells the banks apart too.
    """
    banks = [seed.settings for seed in seeds if "videos" in seed.settings]
    varied = [key for key in _BANK if len({literal(bank.get(key)) for bank in banks}) > 1]
    relabelled = []
    for seed in seeds:
        kind = literal(seed.settings["background"])
        details = [f"{k}={literal(seed.settings[k])[:8]}" for k in varied if k in seed.settings]
        name = re.sub(rf"(?<=.)[-_]{re.escape(kind)}(?![^-_,])", "", _SWEPT.sub("", seed.name))
        background = printable(", ".join([kind, *details]))
        relabelled.append(replace(seed, name=name, env=f"{seed.env} ({background})"))
    return relabelled


def _games_and_backgrounds(cohort: Cohort) -> dict[str, tuple[str, str]]:
    """Return the game and the background of each panel, in the order to show them."""
    found = {}
    for seed in cohort.seeds:
        game = printable(seed.settings["env"])
        found[seed.env] = game, seed.env.removeprefix(f"{game} (").removesuffix(")")
    return dict(sorted(found.items(), key=lambda item: (item[1][0], _rank(item[1][1]))))


def _rank(background: str) -> tuple[int, str]:
    kind = background.partition(",")[0]
    return _ORDER.index(kind) if kind in _ORDER else len(_ORDER), background


REPORT = FamilyReport(
    conditions=(),
    describe=lambda _: "Atari",
    methods=ATARI_METHODS,
    sections=_sections,
    adapted=lambda seed: ["background", *_BANK],
    relabel=_relabel,
    needs=("background",),
)
