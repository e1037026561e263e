"""The PPO family on Gymnasium environments: plain curves and scores."""

from jaxrl_apdac.families.procgen.methods import METHODS
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport, Options
from jaxrl_apdac.report.content import Note, Section, Table
from jaxrl_apdac.report.learning import curve_figure, smoothing
from jaxrl_apdac.report.protocol import protocol_tables
from jaxrl_apdac.report.scores import UNFINISHED, final_returns, score_caption

_CURVES = (
    ("test-curves", "Return in evaluation", {"test/return": "Test"}),
    ("train-curves", "Return of training episodes", {"train/return": "Train"}),
)


def _sections(cohort: Cohort, options: Options) -> list[Section]:
    curves = [
        curve_figure(cohort, options, name=name, title=title, metrics=metrics)
        for name, title, metrics in _CURVES
    ]
    measurement = (
        "Returns are sums of raw rewards. Test curves and final scores come from separate "
        f"episodes of the training environment. {smoothing(cohort, options)}"
    )
    return [
        Section("Learning curves", curves),
        Section("Final scores", [_scores(cohort)]),
        Section("Protocol", [measurement, *protocol_tables(cohort)]),
    ]


def _scores(cohort: Cohort) -> Table | Note:
    if not (rows := final_returns(cohort, ["test"])):
        return UNFINISHED
    return Table(
        name="scores",
        caption=score_caption(cohort, "Final return", rows.values(), "episodes per seed"),
        header=["Environment", *(method.label for method in cohort.methods)],
        rows=[[env, *cells] for (env, _), cells in rows.items()],
    )


REPORT = FamilyReport(
    conditions=(),
    describe=lambda _: "Gymnasium",
    methods=METHODS,
    default_preset=None,
    sections=_sections,
)
