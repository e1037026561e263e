import re
from types import SimpleNamespace

import pytest

from experiments.benchmark import atari, measurements
from experiments.benchmark.isolation import Result
from experiments.benchmark.parts import ONE_CORE, Sizes
from experiments.benchmark.procgen import PARTS
from experiments.benchmark.timing import seeds_that_fit
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.loop import SPEED
from tests.counting import counting_experiment, counting_run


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


@pytest.mark.slow
def test_the_trainer_with_a_free_network_is_compared_with_the_games_alone(command):
    sizes = "--repeats=1 --seeds=2 --iterations=1 --num-envs=4 --rollout-steps=8"
    outcome = command("benchmark", *sizes.split(), "--parts", "host")
    assert outcome.status == 0
    rows = re.findall(r"^(.+?)  +([\d,]+) +[\d.]+ GB", outcome.out, re.MULTILINE)
    assert [name for name, _ in rows] == ["EnvPool alone", "trainer with a free network, 2 seeds"]
    games, trainer = (float(speed.replace(",", "")) for _, speed in rows)
    share = float(re.search(r"([\d.]+) × EnvPool alone", outcome.out)[1])
    assert share == pytest.approx(trainer / games, abs=0.02)


@pytest.mark.slow
def test_the_learner_of_stacked_frames_is_compared_with_the_peak_of_a_core(command):
    sizes = "--preset=fast --repeats=1 --num-envs=4 --rollout-steps=4"
    outcome = command("benchmark", *sizes.split(), "--parts", "kernels")
    assert outcome.status == 0
    assert re.search(rf"{ONE_CORE} .* [1-9]\d* GFLOP/s", outcome.out)


def test_bad_sizes_are_named(command):
    outcome = command("benchmark", "--seeds=0")
    assert outcome.status == 2
    assert "--seeds must be at least 1" in outcome.err


def test_parts_take_turns_and_are_compared_by_their_medians(command, monkeypatch):
    speeds = iter([900, 100, 500, 400, 600, 200])
    for part, name in (("trainer", "trainer, 1 seed"), ("peer", "peer, 1 process")):
        monkeypatch.setitem(PARTS, part, lambda *_, name=name: [Result(name, next(speeds), 10**9)])
    monkeypatch.setattr("experiments.benchmark.command.isolated", lambda task: task())
    summary = command("benchmark", "--seeds=1", "--parts", "trainer", "peer").out.split("Medians")[
        1
    ]
    assert re.search(r"trainer, 1 seed +600 .* 500 to 900", summary)
    assert re.search(r"peer, 1 process +200 .* 100 to 400", summary)
    assert "3.00 × the peer's best" in summary


def test_the_peer_is_not_timed_with_a_network_other_than_the_presets(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    [result] = PARTS["peer"](None, Sizes(preset="fast"))
    assert not result.steps_per_second
    assert "only paper's network" in result.note


def test_each_trainer_is_compared_with_the_learner_on_every_core(command, monkeypatch):
    rows = {"trainer": ("trainer, 1 seed", 450 * machine.cores()), "kernels": (ONE_CORE, 500)}
    for part, row in rows.items():
        monkeypatch.setitem(PARTS, part, lambda *_, row=row: [Result(*row, 10**9)])
    monkeypatch.setattr("experiments.benchmark.command.isolated", lambda task: task())
    out = command("benchmark", "--preset=fast", "--parts", *rows).out
    assert "32 environments × 64 steps, 8 minibatches" in out
    assert "trainer, 1 seed: 0.90 × the learner on every core" in out


@pytest.fixture
def room_for_two(monkeypatch):
    free = {"memory": 2, "host memory": 2, "device memory": 2}
    monkeypatch.setattr(machine, "free_memory", lambda: free)


def test_the_ceilings_take_only_the_seeds_that_fit(room_for_two):
    assert seeds_that_fit(counting_experiment(), 5) == 2


def test_the_speeds_of_successive_waves_are_not_added_up(tmp_path, monkeypatch, room_for_two):
    settings, build = counting_run(tmp_path, seeds=5, steps=50)
    monkeypatch.setattr(atari, "build", build)
    rows = [{SPEED: 100}] * 5
    monkeypatch.setattr("experiments.benchmark.timing.read_metrics", lambda path: (rows, 0))
    result = atari.atari_loop("Pong", settings, Execution.choose())
    assert (result.name, result.steps_per_second) == ("Pong, 2 seeds", 200)


def test_the_trainers_row_names_the_seeds_that_trained(tmp_path, monkeypatch, room_for_two):
    settings, build = counting_run(tmp_path, seeds=5, steps=50)
    monkeypatch.setattr(measurements, "build_procgen", build)
    clock = SimpleNamespace(perf_counter=iter(range(4)).__next__)  # every run takes a second
    monkeypatch.setattr("experiments.benchmark.timing.time", clock)
    result = measurements.whole_trainer("trainer", settings, Execution.choose())
    assert (result.name, result.steps_per_second) == ("trainer, 2 seeds", 100)


def test_counting_for_a_gpu_names_the_extra_that_it_needs(command, monkeypatch):
    monkeypatch.setattr("experiments.benchmark.h100.find_spec", lambda name: None)
    outcome = command("benchmark", "--parts", "trainer", "compiled")
    assert (outcome.status, outcome.out) == (2, "")
    assert "extra [cuda]" in outcome.err
