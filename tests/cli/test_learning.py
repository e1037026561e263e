import jax
import numpy as np
import pytest

from jaxrl_apdac.envs.procgen import Levels, Procgen
from jaxrl_apdac.runs.records import read_scores
from jaxrl_apdac.training.evaluate import Evaluator
from jaxrl_apdac.training.tuning import Tuning

FLAGS = """--env=fruitbot --num-levels=3 --steps=32k --width=0.25 --num-envs=8 --rollout-steps=64
--minibatches=8 --learning-rate=1e-3 --gamma=0.95 --eval-every=1M --curve-episodes=1
--eval-episodes=128"""


@pytest.mark.slow
def test_apdac_beats_a_random_policy_by_four_standard_errors(command, tmp_path):
    assert command("apdac", *FLAGS.split(), "--out", tmp_path).status == 0
    learned = np.array(read_scores(tmp_path / "fruitbot/apdac/seed-000")["returns"]["train"])

    chance = Evaluator(lambda _, obs, key: jax.random.randint(key, (1,), 0, 15), Tuning.choose())
    levels = Levels("fruitbot", "easy", range(3))
    [random] = chance.play(lambda ids: Procgen(levels, ids), "train", [0], 0, [0], 400).returns

    error = np.sqrt(learned.var(ddof=1) / len(learned) + random.var(ddof=1) / len(random))
    print(f"learned {learned.mean():.2f}, random {random.mean():.2f}, standard error {error:.2f}")
    assert learned.mean() - random.mean() > 4 * error
