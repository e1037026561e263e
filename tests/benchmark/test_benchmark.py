import re

import pytest


@pytest.mark.slow
def test_the_benchmark_measures_the_trainer_beside_its_ceilings(command):
    sizes = "--seeds=1 --iterations=1 --num-envs=4 --rollout-steps=4"
    outcome = command("benchmark", *sizes.split(), "--parts", "ceilings", "trainer")
    assert outcome.status == 0
    rows = re.findall(r"^(.+?)  +([\d,]+) +[\d.]+ GB", outcome.out, re.MULTILINE)
    speeds = {name: float(speed.replace(",", "")) for name, speed in rows}
    assert list(speeds) == ["EnvPool alone", "learner alone", "trainer, 1 seed"]
    share = float(re.search(r"([\d.]+) × the slower ceiling", outcome.out)[1])
    trainer = speeds.pop("trainer, 1 seed")
    assert share == pytest.approx(trainer / min(speeds.values()), abs=0.05)


def test_bad_sizes_are_named(command):
    outcome = command("benchmark", "--seeds=0")
    assert outcome.status == 2
    assert "--seeds must be at least 1" in outcome.err
