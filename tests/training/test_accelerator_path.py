"""What an accelerator would run, as far as a CPU can show it."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

from jaxrl_apdac.base.interface import Rollout
from jaxrl_apdac.envs.procgen import SPEC
from jaxrl_apdac.families.april.control import control_trainer
from jaxrl_apdac.families.methods import CONTROL_METHODS
from jaxrl_apdac.families.ppo.build import ppo_trainer, procgen_games
from jaxrl_apdac.families.ppo.settings import PROCGEN
from jaxrl_apdac.runs.records import read_run, read_scores
from jaxrl_apdac.training.execution import Execution
from tests import april_tiny, tiny

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _whole_batches(monkeypatch):
    for module in ("agents.on_policy", "networks.running"):
        monkeypatch.setattr(f"jaxrl_apdac.{module}.slice_rows", lambda: None)


def test_the_accelerators_tuning_trains_resumes_and_scores(command, tmp_path, monkeypatch):
    execution = Execution.for_platform("gpu")
    monkeypatch.setattr(Execution, "for_platform", lambda platform: execution)
    for steps in (128, 192):
        assert command(*tiny.TRAIN, "--seeds=6", "--steps", steps, "--out", tmp_path).status == 0
    seeds = sorted((tmp_path / tiny.RUN).iterdir())
    assert [read_scores(seed)["step"] for seed in seeds] == [192] * 6
    assert read_run(seeds[0])["precision"] == "bfloat16"
    assert len({tiny.rows(seed)[-1]["weight_norm"] for seed in seeds}) == 6


def on_policy(algo, execution):
    settings = PROCGEN.resolve("maze", algo, num_envs=8, rollout_steps=4, minibatches=1)
    _, trainer = ppo_trainer(settings, procgen_games(settings, 1), execution)
    numbers, tags = np.zeros((4, 8), np.float32), np.zeros((4, 8), np.int32)
    extras = {"value": numbers, "log_prob": numbers, "level": tags, "episode_step": tags}
    ends = tags > 0
    rollout = Rollout(SPEC.blank_obs(4, 8), tags, numbers, ends, ends, extras, SPEC.blank_obs(8))
    return trainer, rollout


def policy_step(algo, execution):
    trainer, rollout = on_policy(algo, execution)
    update = trainer.agent.update
    work = jax.eval_shape(update.begin, trainer.template, rollout, jax.random.key(0))
    return jax.jit(update.phases[0].step), (work, rollout, 0)


def assert_exports(function, *inputs):
    """One export serves both platforms, because they make the same choices for speed."""
    assert Execution.for_platform("tpu") == Execution.for_platform("cuda")
    exported = jax.export.export(jax.jit(function), platforms=("tpu", "cuda"))
    assert "stablehlo.dot_general" in exported(*inputs, jax.random.key(0)).mlir_module()


@pytest.mark.parametrize("algo", ["ppo", "pdac", "apdac", "daac", "idaac"])
def test_procgen_agents_export_for_tpu_and_cuda(algo):
    trainer, rollout = on_policy(algo, Execution.for_platform("tpu"))
    assert_exports(partial(trainer.agent.act, explore=True), trainer.template, rollout.last_obs)
    assert_exports(trainer.agent.update, trainer.template, rollout)


@pytest.mark.parametrize("algo", CONTROL_METHODS)
def test_april_agents_export_for_tpu_and_cuda(algo):
    _, trainer = control_trainer(april_tiny.tiny(algo), Execution.for_platform("tpu"))
    state, replay = trainer.template
    obs = jax.tree.map(lambda x: np.zeros((4, *x.shape), x.dtype), trainer.replay.obs)
    assert_exports(partial(trainer.agent.act, explore=True), state, obs)
    assert_exports(trainer.learn, state, replay)  # `update`, and the sampling that feeds it


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_update_lowers_with_bfloat16_convolutions_alone(platform):
    step, inputs = policy_step("apdac", Execution.for_platform(platform))
    program = step.trace(*inputs).lower(lowering_platforms=(platform,)).as_text()
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert len(convolutions) == 3 * 20 - 1  # frames need no gradient
    assert all("xbf16>" in line and "xf32>" not in line for line in convolutions)


def test_idaac_embeds_each_frame_once_for_both_of_its_steps():
    def flops(algo):
        step, inputs = policy_step(
            algo, replace(Execution.for_platform("gpu"), precision="float32")
        )
        return (
            step.lower(*inputs)
            .compile({"xla_cpu_experimental_ynn_fusion_type": ""})
            .cost_analysis()["flops"]
        )

    # Twice DAAC's frames. Embedding them again for the classifier would make it 2.67.
    assert flops("idaac") / flops("daac") == pytest.approx(2, abs=0.2)
