"""Table 1 of the APRiL paper."""

from jaxrl_apdac.report.content import Spread

SOURCE = (
    "Table 1 of Attention Privileged Reinforcement Learning for Domain Transfer (the anonymous "
    "2019 version; 5 seeds, 100 scenes)"
)
CAVEAT = (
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

TASKS = {task for task, _ in _TABLE}
SCORES = {
    algo: {row: Spread(means[i], errors[i]) for row, (means, errors) in _TABLE.items()}
    for i, algo in enumerate(_ALGORITHMS)
}
"""The published scores, by algorithm and then by (task, set)."""
