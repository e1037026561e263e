"""Everything that a GPU would run compiles for an H100. This needs the extra `cuda`, and no GPU.

JAX_PLATFORMS=cpu pytest -m long tests/benchmark/test_h100.py
"""

import re
from importlib.util import find_spec

import jax
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from experiments.benchmark import h100
from experiments.benchmark.traffic import count_kernels
from jaxrl_apdac.envs.atari import Rules
from jaxrl_apdac.families.registry import FAMILIES, build_experiment
from jaxrl_apdac.training.execution import Execution
from tests.recording import evaluate_one_step, record_calls, train_once

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not h100.has_cuda_compiler(), reason="needs the extra cuda"),
    pytest.mark.skipif(jax.config.jax_platforms != "cpu", reason="needs JAX_PLATFORMS=cpu"),
]

PROCGEN, CONTROL, ATARI, _ = FAMILIES.values()
RUNS = [
    pytest.param(family, env, algo, preset, id=f"{env}-{algo}-{preset}")
    for family, env, algos in [
        (PROCGEN, "bigfish", PROCGEN.methods),
        (ATARI, "pong", ATARI.methods),
        (CONTROL, "navworld", CONTROL.methods),
        (CONTROL, "jaco", ["april"]),
        (CONTROL, "walker", ["april"]),
    ]
    for preset in family.presets
    for algo in algos
]


@pytest.fixture(scope="module")
def compiled_already():
    """Methods share many programs. The cache on disk cannot serve, since no GPU can load them."""
    jax.config.update("jax_enable_compilation_cache", False)
    reset_cache()
    yield set()
    jax.config.update("jax_enable_compilation_cache", True)
    reset_cache()


@pytest.fixture(scope="module", autouse=True)
def shared_emulators():
    """Starting them takes longer than compiling, and only the shapes of their frames matter."""
    pools, start = {}, Rules.pool

    def pool(rules, streams, threads):
        if len(streams) not in pools:
            pools[len(streams)] = start(rules, streams, threads)
        return pools[len(streams)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rules, "pool", pool)
        yield


@pytest.mark.parametrize(("family", "env", "algo", "preset"), RUNS)
def test_training_evaluation_and_rendering_compile(
    family, env, algo, preset, monkeypatch, compiled_already
):
    if env in ("jaco", "walker") and not find_spec("dm_control"):
        pytest.skip("needs the extra control")
    calls = record_calls(monkeypatch, h100.tracing_for_a_gpu)
    settings = family.resolve(env, algo, preset=preset)
    experiment = build_experiment(settings, Execution.for_platform("gpu"))
    # Seeds with replay train one by one. Any others, and all in evaluation, act together.
    weights = train_once(experiment, seeds=2 if family is PROCGEN else 1)
    evaluate_one_step(monkeypatch, experiment, [weights[0]] * 2)
    monkeypatch.undo()

    names = " ".join(function.__name__ for function, _ in calls)
    assert {PROCGEN: "over_seeds", ATARI: "_push", CONTROL: "draw_rows"}[family] in names
    for (function, _), (arguments, keywords) in calls.items():
        lowered = h100.lower(function, *arguments, **keywords)
        if (text := hash(lowered.as_text())) not in compiled_already:
            compiled = h100.compile_lowered(lowered).as_text()
            assert "is_scheduled=true" in compiled
            if "stablehlo.convolution" in lowered.as_text() and "init" not in function.__name__:
                assert any("cudnn" in kernel.name for kernel in count_kernels(compiled))
            compiled_already.add(text)


def test_the_benchmark_prints_counts_that_keep_to_their_limits(command, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
    outcome = command("benchmark", "--parts", "compiled")
    assert outcome.status == 0
    assert "steps/s" not in outcome.out
    procgen, navworld, pong, _ = outcome.out.split("\n\n")[1:]

    def counts(table, name):
        row = re.search(rf"^  {name} +[\d,]+ +([\d,]+) +([\d.]+) ", table, re.MULTILINE)
        return int(row[1].replace(",", "")), float(row[2])

    kernels, megabytes = counts(procgen, "minibatch")
    assert 100 < kernels <= 330
    assert 2.4 < megabytes <= 4.4  # cuDNN's convolutions alone move 2.4
    assert counts(procgen, "act, 3 seeds")[1] <= 1.6
    assert counts(navworld, "50 updates")[1] <= 45
    assert counts(pong, "update")[1] <= 76
    # JAX takes three quarters of a card, which is 12 GB of 16.
    assert float(re.search(r"about ([\d.]+) GB", pong)[1]) < 12
