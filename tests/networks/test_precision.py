"""Products of float32 numbers ask for full precision, and bfloat16 products ask for nothing."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl_apdac as rl
from jaxrl_apdac.training.execution import Execution
from tests import april_tiny, atari_tiny, tiny

STORED = Path(__file__).parents[1] / "data/format-1"
FRAMES = np.zeros((2, 16, 16, 3), np.uint8)
NETWORKS = {
    "ActorCritic": lambda dtype: (
        rl.ActorCritic(3, width=0.25, shared_stages=3, dtype=dtype),
        FRAMES,
    ),
    "PixelAttention": lambda dtype: (rl.PixelAttention([(2, 3, 2)], dtype=dtype), FRAMES),
    "PixelActor": lambda dtype: (rl.PixelActor(2, [(2, 3, 2)], [4], dtype=dtype), FRAMES, None),
    "Dueling": lambda dtype: (rl.DuelingNetwork(3, [(2, 3, 2)], [4], dtype), FRAMES / 255),
}
RUNS = {
    "apdac": ["apdac", *tiny.FLAGS, "--steps=64"],
    "idaac": ["apdac", *tiny.FLAGS, "--steps=64", "--algo=idaac"],
    "navworld": ["april", *april_tiny.tiny_flags(), "--steps=72"],
    "walker": ["april", *april_tiny.tiny_flags(env="walker"), "--steps=72"],
    "pong": ["april", *atari_tiny.tiny_flags(background="noise"), "--steps=24"],
}


def checked_types(program):
    """Check every product and convolution in a lowered program, and give their operands' types."""
    types = set()
    for line in re.findall(r"stablehlo\.(?:dot|convolution).*", program):
        operand = re.search(r" : \(tensor<(?:[\d?]+x)*(\w+)>", line)[1]
        assert line.count("HIGHEST") == (2 if operand == "f32" else 0), line
        types.add(operand)
    return types


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("dtype", "types"), [("float32", {"f32"}), ("bfloat16", {"bf16", "f32"})])
def test_a_network_and_its_gradient_multiply_in_the_types_that_they_name(name, dtype, types):
    network, *inputs = NETWORKS[name](dtype)

    def total(variables):
        return sum(output.sum() for output in jax.tree.leaves(network.apply(variables, *inputs)))

    variables = jax.eval_shape(network.init, jax.random.key(0), *inputs)
    traced = jax.jit(jax.value_and_grad(total)).trace(variables)
    assert checked_types(traced.lower(lowering_platforms=("tpu",)).as_text()) == types


def test_a_critic_multiplies_in_float32():
    critic, inputs = rl.Critic([4]), (np.zeros((2, 5), np.float32), np.zeros((2, 2), np.float32))
    variables = jax.eval_shape(critic.init, jax.random.key(0), *inputs)
    assert checked_types(jax.jit(critic.apply).lower(variables, *inputs).as_text()) == {"f32"}


@pytest.mark.parametrize("run", ["bigfish/apdac", "navworld/april-small", "pong/april-small"])
def test_an_exported_policy_multiplies_in_float32(run):
    exported = rl.load_policy(STORED / run / "seed-000").export()
    assert checked_types(exported.mlir_module()) == {"f32"}


@pytest.mark.long
@pytest.mark.parametrize("run", RUNS)
def test_every_program_of_a_float32_run_multiplies_in_float32(run, command, tmp_path, monkeypatch):
    """These are the programs for acting, learning, drawing frames and evaluating on a GPU."""
    if run == "walker":
        pytest.importorskip("dm_control")
    execution = Execution.for_platform("gpu")
    monkeypatch.setattr(Execution, "for_platform", lambda platform: execution)
    options = "--precision=float32", "--eval-episodes=1", "--curve-episodes=1"
    jax.clear_caches()  # JAX writes out only the programs that it has not yet compiled
    jax.config.update("jax_dump_ir_to", str(tmp_path / "programs"))
    try:
        outcome = command(*RUNS[run], *options, "--out", tmp_path)
    finally:
        jax.config.update("jax_dump_ir_to", "")
    assert outcome.status == 0, outcome.err
    programs = "\n".join(path.read_text() for path in tmp_path.glob("programs/*.mlir"))
    assert "stablehlo.convolution" in programs
    assert checked_types(programs) == {"f32"}
