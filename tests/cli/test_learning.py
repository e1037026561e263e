import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxrl_apdac.cli.quickstart import lead_in_standard_errors, random_returns
from jaxrl_apdac.envs.procgen import Levels
from jaxrl_apdac.runs.records import read_scores


def test_a_lead_counts_the_errors_of_both_means():
    # The variances are 2 and 8, so the difference of 6 has an error of √(2/2 + 8/2).
    assert lead_in_standard_errors([7, 9], [0, 4]) == pytest.approx(6 / np.sqrt(5))


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_the_quickstart_beats_random_play_on_unseen_levels_by_four_standard_errors(
    command, tmp_path
):
    status, out, _ = command("quickstart", "--out", tmp_path)
    assert status == 0
    learned = read_scores(tmp_path / "starpilot/quickstart/seed-000")["returns"]["test"]
    random = random_returns(Levels("starpilot", "easy", range(200, 2**31 - 1)), 300)
    lead = lead_in_standard_errors(learned, random)
    assert lead > 4
    row = f"{np.mean(learned):.2f} ± .* {np.mean(random):.2f} ± .* {lead:.1f} standard errors"
    assert re.search(f"levels it never saw +{row}", out)
    with Image.open(Path(re.search(r"\S+\.gif", out)[0])) as film:
        assert film.n_frames > 20
    following = out.split("python -m experiments.")[-1].splitlines()[0].split()
    assert command(*following, "--dry-run").status == 0
