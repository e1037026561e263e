import jax
import numpy as np
import pytest

from jaxrl_apdac.envs.procgen import Levels, Procgen
from jaxrl_apdac.runs.records import read_scores
from jaxrl_apdac.training.evaluate import Evaluator
from jaxrl_apdac.training.tuning import Tuning

FLAGS = """--env=starpilot --num-levels=3 --steps=40k --width=0.25 --num-envs=16 --rollout-steps=32
--minibatches=4 --learning-rate=2e-3 --gamma=0.99 --eval-every=1M --curve-episodes=1"""


@pytest.mark.slow
def test_apdac_beats_a_random_policy_by_four_standard_errors(command, tmp_path):
    assert command("apdac", *FLAGS.split(), "--out", tmp_path).status == 0
    learned = np.array(read_scores(tmp_path / "starpilot/apdac/seed-000")["returns"]["train"])

    chance = Evaluator(lambda _, obs, key: jax.random.randint(key, (1,), 0, 15), Tuning.choose())
    levels = Levels("starpilot", "easy", range(3))
    [random] = chance.play(lambda ids: Procgen(levels, ids), "train", [0], 0, [0], 200).returns

    error = np.sqrt(learned.var(ddof=1) / len(learned) + random.var(ddof=1) / len(random))
    print(f"learned {learned.mean():.2f}, random {random.mean():.2f}, standard error {error:.2f}")
    assert learned.mean() - random.mean() > 4 * error
