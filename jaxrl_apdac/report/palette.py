"""One colour and marker per method, the same in every figure of a report.

The colours are Okabe and Ito's, then four of Paul Tol's; both sets were designed for colour-blind
readers. Markers repeat the distinction, for grey print and for when the colours run out.
"""

import itertools
from collections.abc import Sequence

from jaxrl_apdac.method import Style
from jaxrl_apdac.report.cohorts import Cohort, FamilyReport
from jaxrl_apdac.report.grouping import group

_SPARE_COLOURS = ("#000000", "#56B4E9", "#882255", "#999933", "#332288", "#44AA99")
_SPARE_MARKERS = ("P", "X", "*", "<", ">", "p", "h")


def assign_styles(cohorts: Sequence[Cohort], family: FamilyReport) -> None:
    """Give each label its algorithm's style, or a spare one if that is taken in the same figure."""
    shown = {method.first.algo for cohort in cohorts for method in cohort.methods}
    unused = [
        row.style.colour for row in family.methods.values() if row.style and row.name not in shown
    ]
    colours = [*_SPARE_COLOURS, *unused]
    # Each round of the colours starts one marker later, so every pairing comes before any repeat.
    pairings = [
        Style(colour, _SPARE_MARKERS[(turn + place) % len(_SPARE_MARKERS)])
        for turn in range(len(_SPARE_MARKERS))
        for place, colour in enumerate(colours)
    ]
    spare = itertools.cycle(pairings)
    taken: list[set[Style]] = [set() for _ in cohorts]
    members = [(m, used) for c, used in zip(cohorts, taken, strict=True) for m in c.methods]
    members.sort(key=lambda member: member[0].first.name != member[0].first.algo)
    for same_label in group(members, lambda member: member[0].label):
        seed = same_label[0][0].first
        usual = seed.algo in family.methods and family.default_preset in (
            None,
            seed.settings["preset"],
        )
        style = family.methods[seed.algo].style if usual else None
        if style is None or any(style in used for _, used in same_label):
            style = next(spare)
        for method, used in same_label:
            method.style = style
            used.add(style)
