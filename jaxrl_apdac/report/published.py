"""Other people's scores, and the ranges that Procgen's scores are normalised by.

`published.json` holds `ranges` as [least, greatest] by difficulty and game, and `scores` as
[mean, standard deviation] by source, algorithm, set and game. `ppo` holds `steps`, and such a pair
for each of them by set and game, over the runs `train_procgen/results/easy-200-run*` of
github.com/openai/train-procgen. Their logs have a row every 16,384 steps. A run's value is the mean
of the rows around its step: 5 at 0.25M, 7 at 0.5M, 11 from 1M to 4M, and the last 30 at 25M.
"""

import json
from collections.abc import Mapping
from importlib.resources import files

import numpy as np

from jaxrl_apdac.base.words import short
from jaxrl_apdac.report.content import Spread
from jaxrl_apdac.report.figures import Milestones, Reference

_DATA = json.loads(files(__package__).joinpath("published.json").read_bytes())

RANGES: dict[str, dict[str, list[float]]] = _DATA["ranges"]
RANGES_SOURCE = "github.com/openai/train-procgen, train_procgen/constants.py, commit 1a2ae21"

PPO = "OpenAI's PPO"
PPO_STEPS = np.array(_DATA["ppo"]["steps"], float)
_DENSE_UNTIL = 4e6
"""After this step, the only known point is the one at 25M."""
PPO_SOURCE = (
    "OpenAI's PPO is 3 runs on the original Procgen, with 3 epochs and 8 minibatches "
    "(github.com/openai/train-procgen, train_procgen/results, commit 1a2ae21)."
)
OTHER_TASK = (
    "Not comparable: the published scores apply only to easy difficulty, 200 levels, the usual "
    "look and 25M steps."
)
SOURCES = (
    "[1] Raileanu and Fergus (2021), figure 7, 10 seeds, 8 minibatches; measured from the image in "
    "github.com/rraileanu/idaac, commit 2fe3020, where a pixel is 0.01 to 0.3 points. "
    "[2] github.com/SMU-DIGA/nppc, commit 645fe69, 10 seeds; a third party's copy, whose IDAAC "
    "lies above [1] in 15 of 16 games and barely varies on leaper, so it looks optimistic. "
    f"[3] {PPO_SOURCE} "
    "[4] Jiang, Grefenstette and Rocktäschel (2021), table 2, 10 seeds, on PPO with 3 epochs. "
    "UCB-DrAC chooses among eight augmentations, of which --augment crop is one. "
    "The published test scores do not exclude the 200 training levels."
)
PIXELS = (
    "The published scores come from the original Procgen. Runs here use EnvPool, which plays by "
    "the same rules but draws slightly different pixels. On the original, one bigfish policy "
    "trained for 25M steps scored 0.1 ± 0.7 less, and one starpilot policy trained for 1M steps "
    "scored 0.2 ± 0.2 more (standard errors). Other games have not been compared."
)
APRIL_SOURCE = (
    "Table 1 of Attention Privileged Reinforcement Learning for Domain Transfer (the anonymous "
    "2019 version; 5 seeds, 100 scenes). "
    "Our environments are reconstructions, so compare orderings, not values. The paper's ± "
    "values look like standard errors."
)
_ALGORITHMS = ("baseline", "no-sup", "no-share", "no-back", "april")
_TABLE = {
    ("navworld", "train"): ((0.72, 0.60, 0.61, 0.67, 0.75), (0.02, 0.02, 0.02, 0.02, 0.02)),
    ("navworld", "inter"): ((0.70, 0.60, 0.62, 0.69, 0.80), (0.03, 0.02, 0.02, 0.02, 0.02)),
    ("navworld", "ext-4"): ((0.45, 0.42, 0.43, 0.45, 0.53), (0.02, 0.02, 0.02, 0.02, 0.02)),
    ("navworld", "ext-8"): ((0.46, 0.42, 0.38, 0.47, 0.50), (0.02, 0.02, 0.02, 0.02, 0.02)),
    ("jaco", "train"): ((-2.38, -3.03, -0.10, 1.10, 0.03), (0.23, 0.30, 0.19, 0.16, 0.19)),
    ("jaco", "inter"): ((-2.19, -3.38, -0.29, 0.81, 0.13), (0.24, 0.31, 0.20, 0.18, 0.20)),
    ("jaco", "ext-4"): ((-6.07, -6.81, -1.26, -0.79, -0.70), (0.25, 0.33, 0.22, 0.23, 0.23)),
    ("jaco", "ext-8"): ((-8.02, -9.26, -2.69, -3.53, -1.47), (0.24, 0.28, 0.24, 0.26, 0.25)),
    ("walker", "train"): ((67.4, 107.0, 63.0, 126.0, 155.0), (3.15, 3.31, 2.13, 4.33, 3.25)),
    ("walker", "inter"): ((68.9, 107.0, 62.6, 126.0, 156.0), (3.25, 3.30, 2.11, 4.31, 3.20)),
}
APRIL_SCORES = {
    algo: {row: Spread(means[i], errors[i]) for row, (means, errors) in _TABLE.items()}
    for i, algo in enumerate(_ALGORITHMS)
}
"""The APRiL paper's scores, by algorithm and then by (task, set)."""


def ppo_milestones(game: str, levels: str) -> Milestones:
    return Milestones(PPO_STEPS, *np.array(_DATA["ppo"][levels][game]).T)


def ppo_steps(budget: int) -> float:
    """The step nearest to a budget that the logs cover. Budgets are rounded to whole iterations."""
    close = PPO_STEPS[np.isclose(PPO_STEPS, budget, rtol=0.02)]
    return float(close[0] if len(close) else np.clip(budget, PPO_STEPS[0], PPO_STEPS[-1]))


def ppo_label(steps: float) -> str:
    rough = _DENSE_UNTIL < steps < PPO_STEPS[-1]
    remark = "" if steps in PPO_STEPS else " (rough estimate)" if rough else " (interpolated)"
    return f"{PPO} at {short(steps)}{remark}"


def ppo_at(game: str, levels: str, steps: float) -> Spread:
    """PPO's return. Between known points it is interpolated over the logarithm of the steps."""
    known, *values = ppo_milestones(game, levels)
    mean, std = (float(np.interp(np.log(steps), np.log(known), x)) for x in values)
    return Spread(mean, std)


def ppo_curves(panels: Mapping[str, Milestones], budget: int) -> Reference | None:
    """The points of each panel up to a budget, if there are any."""
    reached = 1.02 * budget >= PPO_STEPS
    cut = {title: Milestones(*(x[reached] for x in points)) for title, points in panels.items()}
    citation = f"The black crosses are mean ± 1 standard deviation. {PPO_SOURCE}"
    return Reference(PPO, citation, cut, _DENSE_UNTIL) if cut and reached.any() else None


def _scores(column: str) -> dict[str, Spread]:
    return {game: Spread(*pair) for game, pair in _DATA["scores"][column].items()}


TEST_COLUMNS = {
    "PPO [1]": _scores("figure/ppo/test"),
    "DAAC [1]": _scores("figure/daac/test"),
    "IDAAC [1]": _scores("figure/idaac/test"),
    "PPO [2]": _scores("runs/ppo/test"),
    "PPG [2]": _scores("runs/ppg/test"),
    "IDAAC [2]": _scores("runs/idaac/test"),
    "PPO [3]": {game: ppo_at(game, "test", 25e6) for game in RANGES["easy"]},
    "UCB-DrAC [4]": _scores("table/ucb-drac/test"),
    "PLR [4]": _scores("table/plr/test"),
    "PLR with UCB-DrAC [4]": _scores("table/both/test"),
}
GAP_COLUMNS = {
    "PPO [3] gap": {
        game: Spread(round(ppo_at(game, "train", 25e6).mean - test.mean, 2))
        for game, test in TEST_COLUMNS["PPO [3]"].items()
    }
}
