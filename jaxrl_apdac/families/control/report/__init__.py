"""The report's sections for runs on control tasks."""

from functools import partial

from jaxrl_apdac.envs.control.tasks import TASKS
from jaxrl_apdac.families.control.family import CONTROL
from jaxrl_apdac.families.control.methods import METHODS
from jaxrl_apdac.families.control.report.scores import attention_table, lost_table, score_tables
from jaxrl_apdac.families.players import open_player
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport, Options
from jaxrl_apdac.report.content import Section
from jaxrl_apdac.report.learning import curve_figure, smoothing
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.report.maps import attention_maps, openings
from jaxrl_apdac.report.protocol import protocol_tables

_CURVES = (
    ("train-curves", "Return on training scenes", {"train/return": "Train"}),
    ("inter-curves", "Return on new scenes (inter)", {"inter/return": "Inter"}),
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


def _sections(cohort: Cohort, options: Options) -> list[Section]:
    logged = {name for seed in cohort.seeds for name in seed.curves}
    curves = [
        curve_figure(cohort, options, name=name, title=title, metrics=metrics)
        for number, (name, title, metrics) in enumerate(_CURVES)
        if logged >= metrics.keys() or not number
    ]
    titles = {name: method.label for name, method in METHODS.items()}
    preset = str(cohort.seeds[0].settings["preset"])
    remarks = [_REMARKS_BY_PRESET[preset]] if preset in _REMARKS_BY_PRESET else []
    scores = score_tables(cohort, titles, beside_paper=preset != "strong")
    maps = attention_maps(
        cohort, "held-out scenes", partial(openings, open_player, options, sets=("inter", "ext-8"))
    )
    measurement = (
        "Returns are those of the pixel policy without noise, except for the state algorithm. "
        "The train set is a seed's first training scenes, inter is new ones, and ext-4 and ext-8 "
        f"add distractors to those. Steps count both agents' steps. {smoothing(cohort, options)}"
    )
    return [
        Section("Learning curves", curves),
        Section("Final scores", [*remarks, *scores, lost_table(cohort)]),
        Section("Attention", [attention_table(cohort), *maps]),
        Section("Protocol", [measurement, *protocol_tables(cohort)]),
    ]


def _chosen(seed: Seed) -> list[str]:
    """Return the settings that the user changed.

    Our presets depart from the paper differently on each task, so not every departure is a choice
    of the user's.
    """
    built_in = CONTROL.stored_environment({**seed.settings, "env": seed.env})
    tasks = [built_in] if built_in else TASKS.values()
    try:
        method = METHODS[seed.record.get("origin", {}).get("derived_from", seed.algo)]
        preset = seed.settings["preset"]
        first, *others = (CONTROL.defaults(task, method, preset) for task in tasks)
    except KeyError:  # a variant or preset of a later release
        return list(seed.departures)
    # A user's own task is not imported for this, so it is judged by the values that all ours share.
    usual = {k: value for k, value in first.items() if all(o.get(k) == value for o in others)}
    return [name for name, value in seed.settings.items() if value != usual.get(name, value)]


REPORT = FamilyReport(
    conditions=("preset",),
    describe=lambda settings: f"APRiL, {settings['preset']} preset",
    methods=METHODS,
    default_preset=None,
    sections=_sections,
    chosen=_chosen,
)
