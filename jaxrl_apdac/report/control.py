"""The report's sections for runs on control tasks."""

import numpy as np

from jaxrl_apdac.envs.control.tasks import TASKS
from jaxrl_apdac.families.april.control_settings import CONTROL
from jaxrl_apdac.families.methods import CONTROL_METHODS
from jaxrl_apdac.report import published, tables
from jaxrl_apdac.report.attention import attention_section
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport, Options
from jaxrl_apdac.report.content import Cell, Item, Note, Section, Table
from jaxrl_apdac.report.learning import curve_figure
from jaxrl_apdac.report.loading import Seed

_SETS = ("train", "inter", "ext-4", "ext-8", "video")
_REGIONS = {"objects": "Task objects", "distractors": "Distractors", "background": "Background"}
_LEAST_GAIN = 2  # standard errors by which training must have raised the return
_CURVES = (
    ("inter-curves", "Return on new scenes (inter)", {"inter/return": "Inter"}),
    ("train-curves", "Return on training scenes", {"train/return": "Train"}),
    (
        "ext-curves",
        "Return with 4 and with 8 extra distractors",
        {"ext-4/return": "ext-4", "ext-8/return": "ext-8"},
    ),
    ("video-curves", "Return with clips in place of sky and floor", {"video/return": "Video"}),
    (
        "both-agents",
        "Return on new scenes of the deployed policy, and of the state agent beside it",
        {"inter/return": "Deployed", "state/inter/return": "State agent"},
    ),
)
_REMARKS_BY_PRESET = {
    "small": (
        "The small preset overstates APRiL's lead: its narrow pixel actor gives the baseline far "
        "less than the paper's does."
    ),
    "strong": (
        "The strong preset is not the paper's method: its mask is told which objects matter. Its "
        "scores therefore do not stand beside the paper's."
    ),
}
_MEASUREMENT = (
    "Returns are those of the pixel policy without noise, except for the state algorithm. Inter "
    "is new scenes, train is a seed's first training scenes, and ext-4 and ext-8 add distractors "
    "to the new ones. Steps count both agents' steps."
)


def _sections(cohort: Cohort, options: Options) -> list[Section]:
    main = curve_figure(cohort, options, *_CURVES[0])
    logged = {name for seed in cohort.seeds for name in seed.curves}
    curves = [curve_figure(cohort, options, *x) for x in _CURVES[1:] if logged >= x[2].keys()]
    answer = [*tables.ranking(cohort, ["inter", "ext-8", "video", "train"], _MEASUREMENT), main]
    if (preset := str(cohort.seeds[0].settings["preset"])) in _REMARKS_BY_PRESET:
        answer.append(Note(f"Preset {preset}", _REMARKS_BY_PRESET[preset]))
    attention = {
        (task, method.label, name): [
            seed.final.get("attention", {}).get(name, {}) for seed in method.finished(task)
        ]
        for task in cohort.games
        for method in cohort.methods
        for name in ("inter", "ext-8", "video")
    }
    labels = ["Task", "Method", "Set"]
    return [
        Section("Ranking", answer),
        Section("More curves", curves or ["No seed has logged any yet."]),
        Section("Final scores", [*_scores(cohort, beside_paper=preset != "strong"), _lost(cohort)]),
        attention_section(cohort, options, labels, _REGIONS, attention, ["inter", "ext-8"]),
        tables.protocol_section(cohort, _MEASUREMENT),
    ]


def _scores(cohort: Cohort, *, beside_paper: bool) -> list[Item]:
    ours, title = tables.final_returns(cohort, _SETS), "Final return without noise"
    alone = tables.score_table(cohort, "scores", title, ["Task", "Set"], ours)
    tasks = {task for task, _ in published.APRIL_SCORES["april"]}
    ours = {key: cells for key, cells in ours.items() if key[0] in tasks}
    if not (beside_paper and ours):
        return [alone]
    theirs = {
        f"{CONTROL_METHODS[algo].label} (paper)": [column.get(key) for key in ours]
        for algo, column in published.APRIL_SCORES.items()
    }
    remark = f"Columns marked (paper) are {published.APRIL_SOURCE}"
    beside = tables.score_table(cohort, "published", title, ["Task", "Set"], ours, theirs, remark)
    return [alone, beside]


def _lost(cohort: Cohort) -> Table | str:
    rows: list[list[Cell]] = [
        [task, name, *(_share_lost(m.finished(task, "train", name), name) for m in cohort.methods)]
        for task in cohort.games
        for name in ("ext-4", "ext-8")
        if any(method.finished(task, name) for method in cohort.methods)
    ]
    if not rows:
        return "No finished seed has been scored with extra distractors."
    caption = (
        f"Percentage of learned return lost to extra distractors ({cohort.title}): (train − ext) / "
        "(train − untrained train), from means over seeds, as the paper defines it. It is left "
        f"out where training gained less than {_LEAST_GAIN} standard errors over scenes. For "
        "JacoReach on ext-8 the paper gives 9% for APRiL and 41% for the baseline."
    )
    header = ["Task", "Set", *(method.label for method in cohort.methods)]
    return Table("return-lost", caption, header, rows, digits=1)


def _share_lost(seeds: list[Seed], name: str) -> float | None:
    seeds = [
        s for s in seeds if "train/return" in s.curves and not s.curves["train/return"].steps[0]
    ]
    if not seeds:
        return None
    untrained = np.mean([seed.curves["train/return"].values[0] for seed in seeds])
    trained, extra = (np.mean([seed.scores[key] for seed in seeds]) for key in ("train", name))
    scenes = np.concatenate([seed.final["returns"]["train"] for seed in seeds])
    if trained - untrained <= _LEAST_GAIN * scenes.std() / np.sqrt(len(scenes)):
        return None
    return float(100 * (trained - extra) / (trained - untrained))


def _adapted(seed: Seed) -> list[str]:
    """Return the settings that the preset gave this task, and that the user left as they were."""
    built_in = CONTROL.stored_environment(seed.settings)
    try:
        method = CONTROL_METHODS[seed.record.get("origin", {}).get("derived_from", seed.algo)]
        tasks, preset = [built_in] if built_in else TASKS.values(), seed.settings["preset"]
        first, *others = (CONTROL.defaults(task, method, preset) for task in tasks)
    except KeyError:  # a variant or preset of a later release
        return []
    # A user's own task is not imported for this, so it is judged by the values that all ours share.
    return ["action_repeat"] + [
        name
        for name, usual in first.items()
        if seed.settings.get(name, usual) == usual or any(x[name] != usual for x in others)
    ]


REPORT = FamilyReport(
    conditions=("preset",),
    describe=lambda settings: f"APRiL, {settings['preset']} preset",
    methods=CONTROL_METHODS,
    sections=_sections,
    adapted=_adapted,
)
