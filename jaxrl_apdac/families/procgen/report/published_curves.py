"""The learning curves of the Procgen authors' PPO, which show whether a run is on track.

`published_curves.json` holds `steps`, and a [mean, standard deviation] over three runs for each of
them, by set and game. The runs are `train_procgen/results/easy-200-run*` in
github.com/openai/train-procgen, at commit 1a2ae21. Their logs have a row every 16,384 steps. A
run's value is the mean of the rows around its step: 5 at 0.25M, 7 at 0.5M, and 11 from 1M to 4M. At
25M it is the mean of the last 30.
"""

import json
from collections.abc import Mapping
from importlib.resources import files

import numpy as np

from jaxrl_apdac.families.procgen.report.published import is_published_task
from jaxrl_apdac.report.cohorts import Cohort
from jaxrl_apdac.report.figures import Milestones, Reference

_DATA = json.loads(files(__package__).joinpath("published_curves.json").read_bytes())
_STEPS = np.array(_DATA["steps"], float)
_JOINED_UP_TO = 4e6  # A straight line from there to 25M would misstate the curve between them.
_CITATION = (
    "The black crosses are OpenAI's PPO on the original Procgen, as the mean ± 1 standard "
    "deviation of 3 runs with 3 epochs and 8 minibatches (github.com/openai/train-procgen, "
    "train_procgen/results, commit 1a2ae21). So few runs understate the spread."
)


def openai_ppo(cohort: Cohort, levels: str) -> Reference | None:
    """Return the curves on the `train` or `test` levels, as far as they apply to these runs."""
    until = 1.02 * cohort.budget  # budgets are rounded down to whole iterations
    panels = {game: (game, levels) for game in cohort.games if game in _DATA[levels]}
    if not (is_published_task(cohort) and panels and until >= _STEPS[0]):
        return None
    return openai_ppo_in(panels, until)


def openai_ppo_in(panels: Mapping[str, tuple[str, str]], until: float) -> Reference:
    """Return the curves up to step `until`. `panels` maps each title to its game and levels."""
    reached = until >= _STEPS
    milestones = {
        title: Milestones(_STEPS[reached], *np.array(_DATA[levels][game])[reached].T)
        for title, (game, levels) in panels.items()
    }
    return Reference("OpenAI's PPO", _CITATION, milestones, _JOINED_UP_TO)
