"""APRiL's tables: final returns, the return lost to extra distractors, and attention quality."""

from collections.abc import Mapping

import numpy as np

from jaxrl_apdac.families.control.report import published
from jaxrl_apdac.report.cohorts import Cohort
from jaxrl_apdac.report.content import Cell, Note, Table
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.report.scores import UNFINISHED, final_returns, score_caption
from jaxrl_apdac.report.statistics import spread

SETS = ("train", "inter", "ext-4", "ext-8", "video")
_REGIONS = {"objects": "Task objects", "distractors": "Distractors", "background": "Background"}
_LEAST_GAIN = 2  # standard errors by which training must have raised the return


def score_tables(
    cohort: Cohort, titles: Mapping[str, str], *, beside_paper: bool
) -> list[Table | Note]:
    """Return our scores, alone and beside the paper's. `titles` has its names for algorithms."""
    ours = final_returns(cohort, SETS)
    if not ours:
        return [UNFINISHED]
    caption = score_caption(cohort, "Final return without noise", ours.values(), "scenes per set")
    header = ["Task", "Set", *(method.label for method in cohort.methods)]
    rows: list[list[Cell]] = [[*row, *cells] for row, cells in ours.items()]
    alone = Table(name="scores", caption=caption, header=header, rows=rows)
    if not beside_paper or not published.TASKS & {task for task, _ in ours}:
        return [alone]
    remark = f"Columns marked (paper) are {published.SOURCE}. {published.CAVEAT}"
    beside = Table(
        name="published",
        caption=f"{caption} {remark}",
        header=[*header, *(f"{titles[algo]} (paper)" for algo in published.SCORES)],
        rows=[
            [*row, *cells, *(column.get(row) for column in published.SCORES.values())]
            for row, cells in ours.items()
            if row[0] in published.TASKS
        ],
        context={"Note": remark},
    )
    return [alone, beside]


def lost_table(cohort: Cohort) -> Table | str:
    rows: list[list[Cell]] = [
        [task, name, *(_share_lost(m.finished(task, "train", name), name) for m in cohort.methods)]
        for task in cohort.games
        for name in ("ext-4", "ext-8")
        if any(method.finished(task, name) for method in cohort.methods)
    ]
    if not rows:
        return "No finished seed has been scored with extra distractors."
    return Table(
        name="return-lost",
        caption=(
            f"Percentage of learned return lost to extra distractors ({cohort.title}): (train − "
            "ext) / (train − untrained train), from means over seeds, as the paper defines it. "
            f"It is left out where training gained less than {_LEAST_GAIN} standard errors over "
            "scenes. For JacoReach on ext-8 the paper gives 9% for APRiL and 41% for the baseline."
        ),
        header=["Task", "Set", *(method.label for method in cohort.methods)],
        rows=rows,
        digits=1,
    )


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


def attention_table(cohort: Cohort) -> Table | str:
    rows: list[list[Cell]] = []
    for task in cohort.games:
        for method in cohort.methods:
            for name in ("inter", "ext-8", "video"):
                found = [s.final.get("attention", {}).get(name, {}) for s in method.finished(task)]
                cells = [
                    spread([means[key] for means in found if key in means]) for key in _REGIONS
                ]
                if any(cells):
                    rows.append([task, method.label, name, *cells])
    if not rows:
        return "No finished seed has pixel attention."
    return Table(
        name="attention",
        caption=(
            f"Mean pixel attention by region ({cohort.title}), from 0 to 1, ± the standard "
            "deviation over seeds. A good mask is high on task objects alone."
        ),
        header=["Task", "Method", "Set", *_REGIONS.values()],
        rows=rows,
    )
