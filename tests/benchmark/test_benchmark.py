import re

import pytest

from jaxrl_apdac.benchmark.isolation import Result
from jaxrl_apdac.families.procgen.benchmark import PARTS


@pytest.mark.slow
def test_the_benchmark_measures_the_trainer_beside_its_ceilings(command):
    sizes = "--repeats=1 --seeds=1 --iterations=1 --num-envs=4 --rollout-steps=4"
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


def test_parts_take_turns_and_are_compared_by_their_medians(command, monkeypatch):
    speeds = iter([900, 100, 500, 400, 600, 200])
    for part, name in (("trainer", "trainer, 1 seed"), ("peer", "peer, 1 process")):
        monkeypatch.setitem(PARTS, part, lambda *_, name=name: [Result(name, next(speeds), 10**9)])
    monkeypatch.setattr("jaxrl_apdac.cli.benchmark.isolated", lambda task: task())
    summary = command("benchmark", "--seeds=1", "--parts", "trainer", "peer").out.split("Medians")[
        1
    ]
    assert re.search(r"trainer, 1 seed +600 .* 500 to 900", summary)
    assert re.search(r"peer, 1 process +200 .* 100 to 400", summary)
    assert "3.00 × the peer's best" in summary
