"""The APRiL study: its methods, and the order of its sections."""

from jaxrl_apdac.report import palette
from jaxrl_apdac.report.april import published
from jaxrl_apdac.report.april.scores import attention_table, lost_table, score_tables
from jaxrl_apdac.report.content import Section
from jaxrl_apdac.report.learning import curve_figure, smoothing
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.report.maps import Panels, attention_maps, openings
from jaxrl_apdac.report.protocol import protocol_tables
from jaxrl_apdac.report.study import Cohort, Options, Study, Style

_ALGORITHMS = {
    "baseline": ("Baseline", Style(palette.BLUE, "s")),
    "no-sup": ("No-sup", Style(palette.ORANGE, "v")),
    "no-share": ("No-share", Style(palette.GREEN, "^")),
    "no-back": ("No-back", Style(palette.PINK, "D")),
    "april": ("APRiL", Style(palette.VERMILION, "o")),
    "state": ("State", Style(palette.GREY, "d")),
}
_CURVES = (
    ("train-curves", "Return on training scenes", {"train/return": "Train"}),
    ("inter-curves", "Return on new scenes (inter)", {"inter/return": "Inter"}),
    (
        "ext-curves",
        "Return with 4 and with 8 extra distractors",
        {"ext-4/return": "ext-4", "ext-8/return": "ext-8"},
    ),
    (
        "both-agents",
        "Return on new scenes of the deployed policy, and of the state agent beside it",
        {"inter/return": "Deployed", "state/inter/return": "State agent"},
    ),
)
_SMALL = (
    "The small preset overstates APRiL's lead: its narrow pixel actor gives the baseline far "
    "less than the paper's does."
)


def _sections(cohort: Cohort, options: Options) -> list[Section]:
    logged = {name for seed in cohort.seeds for name in seed.curves}
    curves = [
        curve_figure(cohort, options, name=name, title=title, metrics=metrics)
        for number, (name, title, metrics) in enumerate(_CURVES)
        if logged >= metrics.keys() or not number
    ]
    titles = {algo: title for algo, (title, _) in _ALGORITHMS.items()}
    small = [_SMALL] if cohort.seeds[0].settings["preset"] == "small" else []
    maps = attention_maps(cohort, "held-out scenes", _openings)
    measurement = (
        "Returns are those of the pixel policy without noise, except for the state algorithm. "
        "The train set is a seed's first training scenes, inter is new ones, and ext-4 and ext-8 "
        f"add distractors to those. Steps count both agents' steps. {smoothing(cohort, options)}"
    )
    return [
        Section("Learning curves", curves),
        Section("Final scores", [*small, *score_tables(cohort, titles), lost_table(cohort)]),
        Section("Attention", [attention_table(cohort), *maps]),
        Section("Protocol", [measurement, *protocol_tables(cohort)]),
    ]


def _openings(seed: Seed) -> dict[str, Panels]:
    from jaxrl_apdac.playback.april import AprilPlayer  # only this figure needs the simulators

    return openings(AprilPlayer, seed, ("inter", "ext-8"))


def _chosen(seed: Seed) -> list[str]:
    """Our presets depart from the paper by task, so a departure need not be the user's."""
    from jaxrl_apdac.studies.april_presets import defaults  # loads the tasks

    tasks = [seed.env] if seed.env in published.TASKS else published.TASKS
    try:
        first, *others = (defaults(task, seed.algo, seed.settings["preset"]) for task in tasks)
    except KeyError:  # a variant or preset of a later release
        return list(seed.departures)
    # A user's own task is not imported for this, so it is judged by the values that all ours share.
    usual = {k: value for k, value in first.items() if all(o.get(k) == value for o in others)}
    return [name for name, value in seed.settings.items() if value != usual.get(name, value)]


APRIL = Study(
    conditions=("preset",),
    describe=lambda settings: f"APRiL, {settings['preset']} preset",
    algorithms=_ALGORITHMS,
    default_preset=None,
    sections=_sections,
    chosen=_chosen,
)
