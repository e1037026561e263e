"""The PPO family on Gymnasium environments: plain curves and scores."""

from jaxrl_apdac.families.methods import PROCGEN_METHODS
from jaxrl_apdac.report import tables
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport, Options
from jaxrl_apdac.report.content import Section
from jaxrl_apdac.report.learning import curve_figure

_CURVES = (
    ("test-curves", "Return in evaluation", {"test/return": "Test"}),
    ("train-curves", "Return of training episodes", {"train/return": "Train"}),
)
_MEASUREMENT = (
    "Returns are sums of raw rewards. Test curves and final scores come from separate episodes of "
    "the training environment."
)


def _sections(cohort: Cohort, options: Options) -> list[Section]:
    test, train = (curve_figure(cohort, options, *curve) for curve in _CURVES)
    rows = {key[:1]: cells for key, cells in tables.final_returns(cohort, ["test"]).items()}
    scores = tables.score_table(cohort, "scores", "Final return", ["Environment"], rows)
    return [
        Section("Ranking", [*tables.ranking(cohort, ["test"]), test]),
        Section("Training curves and final scores", [train, scores]),
        tables.protocol_section(cohort, _MEASUREMENT),
    ]


REPORT = FamilyReport(
    conditions=(),
    describe=lambda _: "Gymnasium",
    methods=PROCGEN_METHODS,
    sections=_sections,
    adapted=lambda seed: ["gymnasium_id"],
)
