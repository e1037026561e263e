"""Other people's Procgen scores, and the ranges that scores are normalised by.

`published.json` holds `ranges` as [least, greatest] by difficulty and game, and `scores` as
[mean, standard deviation] by source, algorithm, set and game.
"""

import json
from importlib.resources import files

from jaxrl_apdac.envs.procgen import SWITCHES
from jaxrl_apdac.report.cohorts import Cohort
from jaxrl_apdac.report.content import Spread

_DATA = json.loads(
    files("jaxrl_apdac.families.procgen.report").joinpath("published.json").read_bytes()
)

RANGES: dict[str, dict[str, list[float]]] = _DATA["ranges"]
RANGES_SOURCE = "github.com/openai/train-procgen, train_procgen/constants.py, commit 1a2ae21"

SCORES = {
    column: {game: Spread(*pair) for game, pair in games.items()}
    for column, games in _DATA["scores"].items()
}
TEST_COLUMNS = {
    "PPO [1]": SCORES["figure/ppo/test"],
    "DAAC [1]": SCORES["figure/daac/test"],
    "IDAAC [1]": SCORES["figure/idaac/test"],
    "PPO [2]": SCORES["runs/ppo/test"],
    "IDAAC [2]": SCORES["runs/idaac/test"],
    "PPO [3]": SCORES["logs/ppo/test"],
}
SOURCES = {
    "[1]": "measured from figure 7 of Raileanu and Fergus (2021), 10 seeds",
    "[2]": "github.com/SMU-DIGA/nppc, 10 seeds, a third party's copy whose IDAAC looks optimistic",
    "[3]": "logs in github.com/openai/train-procgen, 3 seeds",
}
DETAILS = (
    "[1] Raileanu and Fergus (2021), figure 7 (github.com/rraileanu/idaac, "
    "figures/idaac_procgen_test.png, commit 2fe3020). These are the ends of 10-seed mean curves, "
    "measured from the image, where a pixel is 0.01 to 0.3 points. Their code defaults to 8 "
    "minibatches; the APDAC paper uses 16.",
    "[2] github.com/SMU-DIGA/nppc, plottings/procgen_data.json, commit 645fe69; 10 seeds. It looks "
    "like a third party's copy of the scores behind Agarwal et al. (2021), and has not been "
    "compared with the original. Its IDAAC lies above [1] in 15 of 16 games and barely varies on "
    "leaper, so take its means as optimistic and do not rely on its deviations.",
    "[3] The Procgen authors' PPO logs (github.com/openai/train-procgen, train_procgen/results, "
    "commit 1a2ae21): 3 seeds, 3 epochs, 8 minibatches. Each seed's score is the mean of its last "
    "30 log rows up to 25M steps.",
    "APDAC and PDAC have no published numbers: their paper shows only curves. The published test "
    "scores draw from all levels, so they do not exclude the 200 training levels.",
)
PIXELS = (
    "The published scores come from the original Procgen. Runs here use EnvPool, which plays by "
    "the same rules but draws slightly different pixels. On the original, one bigfish policy "
    "trained for 25M steps scored 0.1 ± 0.7 less, and one starpilot policy trained for 1M steps "
    "scored 0.2 ± 0.2 more (standard errors). Other games have not been compared."
)


def is_published_task(cohort: Cohort) -> bool:
    """Whether the runs trained on 200 easy levels with the usual look."""
    settings = cohort.seeds[0].settings
    same_levels = (settings["difficulty"], settings["num_levels"]) == ("easy", 200)
    return same_levels and not settings.keys() & SWITCHES


def mismatch(cohort: Cohort) -> str | None:
    """Return a warning if the runs' task or budget differs from that of the published scores."""
    if is_published_task(cohort) and abs(cohort.budget / 25e6 - 1) <= 0.01:
        return None
    return (
        "The published scores apply only to easy difficulty, 200 levels, the usual look and 25M "
        f"steps, and these runs differ ({cohort.title})."
    )
