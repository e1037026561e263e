"""The report's sections for Procgen runs."""

from jaxrl_apdac.envs.procgen import SWITCHES
from jaxrl_apdac.families.procgen.methods import METHODS
from jaxrl_apdac.families.procgen.report.aggregates import aggregate_sections
from jaxrl_apdac.families.procgen.report.published_curves import openai_ppo
from jaxrl_apdac.families.procgen.report.scores import score_sections
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport, Options
from jaxrl_apdac.report.content import Note, Picture, Section
from jaxrl_apdac.report.learning import curve_figure, smoothing
from jaxrl_apdac.report.protocol import protocol_tables
from jaxrl_apdac.report.words import distinct
from jaxrl_apdac.runs.schema import SettingValues

_TEST, _TRAIN = {"test/return": "Test"}, {"train/return": "Train"}
_ABLATION = ("ppo", "pdac", "apdac")


def _describe(settings: SettingValues) -> str:
    start = f" from {settings['start_level']}" if settings["start_level"] else ""
    appearance = "".join(f", {word}" for name, word in SWITCHES.items() if name in settings)
    levels = f"{settings['num_levels'] or 'all'} levels{start}"
    return f"Procgen {settings['difficulty']}, {levels}{appearance}"


def _sections(cohort: Cohort, options: Options) -> list[Section]:
    curves = [
        curve_figure(cohort, options, name=name, title=title, metrics=metrics, behind=behind)
        for name, title, metrics, behind in (
            ("test-curves", "Return on test levels", _TEST, openai_ppo(cohort, "test")),
            ("train-curves", "Return on training levels", _TRAIN, openai_ppo(cohort, "train")),
            ("train-and-test", "Return on test and training levels", _TEST | _TRAIN, None),
        )
    ]
    return [
        Section("Learning curves", [*curves, _ablation(cohort, options)]),
        *score_sections(cohort),
        *aggregate_sections(cohort, options),
        Section("Protocol", [_measurement(cohort, options), *protocol_tables(cohort)]),
    ]


def _ablation(cohort: Cohort, options: Options) -> Picture | Note | str:
    """Draw PPO, PDAC and APDAC on the games where PDAC and one of the others were run."""
    methods = [method for method in cohort.methods if method.first.algo in _ABLATION]
    ablated = [method for method in methods if method.first.algo == "pdac"]
    presets = [method.first.settings["preset"] for method in ablated]
    methods = [method for method in methods if method.first.settings["preset"] in presets]
    games = {game for method in ablated for game in method.seeds}
    games &= {game for method in methods if method not in ablated for game in method.seeds}
    if not games:
        return "There is no ablation figure: it needs PDAC beside PPO or APDAC on some game."
    return curve_figure(
        Cohort(cohort.title, methods).only(games),
        options,
        name="ablation",
        title="Ablation on test levels: PDAC is APDAC without attention, and PPO shares all layers",
        metrics=_TEST,
    )


def _measurement(cohort: Cohort, options: Options) -> str:
    recorded = [seed.evaluation.get("levels") for seed in cohort.seeds]
    levels = distinct(
        f"{name} levels are {' to '.join(map(str, limits))}"
        for sets in recorded
        if isinstance(sets, dict)
        for name, limits in sets.items()
        if isinstance(limits, list)
    )
    return (
        "Returns are sums of raw rewards. A train curve averages the episodes that ended during "
        "training; test curves and final scores come from separate evaluations. "
        f"{smoothing(cohort, options)} Final scores are the last policy's, and are not smoothed. "
        "Standard deviations are over seeds, with divisor n − 1."
        + (f" By level seed, {levels}. An unseen seed can repeat a seen layout." if levels else "")
    )


REPORT = FamilyReport(
    conditions=("difficulty", "num_levels", "start_level"),
    switches=tuple(SWITCHES),
    describe=_describe,
    methods=METHODS,
    default_preset="paper",
    sections=_sections,
)
