"""Against outputs of the authors' PyTorch programs. Every input comes from the file."""

import zlib
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac.agents.daac import DecoupledLearner
from jaxrl_apdac.agents.idaac import label_pairs
from jaxrl_apdac.agents.on_policy import Learner, OnPolicyState
from jaxrl_apdac.base.interface import Rollout
from jaxrl_apdac.envs.procgen import SPEC
from jaxrl_apdac.families.ppo.build import ppo_trainer, procgen_games
from jaxrl_apdac.families.ppo.settings import PROCGEN
from jaxrl_apdac.ops.returns import Moments, RewardScale, scale_rewards
from jaxrl_apdac.ops.trees import size_of
from jaxrl_apdac.training.execution import Execution

TERMS = {
    **{f"{n}_loss": f"loss/{n}" for n in ("policy", "value", "total", "advantage", "order")},
    **{f"{n}_grad_norm": f"grad_norm/{n}" for n in ("policy", "value", "classifier")},
    **{"entropy": "loss/entropy", "grad_norm": "grad_norm/all"},
    "classifier_loss": "loss/classifier",
}
KEY = jax.random.key(0)


def close(actual, expected, atol, rtol=0.0):
    np.testing.assert_allclose(actual, expected, atol=atol, rtol=rtol)


class Golden:
    def __init__(self, file, native):
        execution = Execution.choose("float32")
        self.execution = replace(execution, kernels=replace(execution.kernels, native=native))
        self.file, self.hyper = file, file["hyperparameters"]
        self.actions = np.array(file["actions"], np.int32)
        count = len(self.actions)
        coarse = self.uniform("obs/coarse", (count, 8, 8, 3)).repeat(8, 1).repeat(8, 2)
        pixels = 0.75 * coarse + 0.25 * self.uniform("obs/fine", (count, 64, 64, 3))
        self.frames = np.uint8(np.floor(256 * self.uniform("obs/tint", (count, 1, 1, 3)) * pixels))

    def uniform(self, name, shape):
        return np.random.default_rng([self.file["seed"], zlib.crc32(name.encode())]).random(shape)

    def params(self, shapes, classifier=""):
        def fill(path, leaf):
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            name = name.replace("order/", f"order_{classifier}/")
            gain = 2 if name.split("/")[-2] in ("down", "up") else 1
            scale = 0.1 if leaf.ndim == 1 else gain * np.sqrt(3 / np.prod(leaf.shape[:-1]))
            return np.float32((2 * self.uniform(name, leaf.shape) - 1) * scale)

        return jax.tree.map_with_path(fill, shapes)

    def build(self, algo, classifier="", **settings):
        """What the command would train, with the file's settings and weights."""
        unused = {"value_coef"} if "daac" in algo else {"advantage_coef"}
        unused |= set() if algo == "idaac" else {"order_coef"}
        settings |= {name: value for name, value in self.hyper.items() if name not in unused}
        sizes = {"num_envs": len(self.frames), "rollout_steps": 1, "minibatches": 1}
        resolved = PROCGEN.resolve("maze", algo, **sizes | settings)
        network, trainer = ppo_trainer(resolved, procgen_games(resolved, 1), self.execution)
        kind = DecoupledLearner if "daac" in algo else Learner
        learner = kind(resolved.section(resolved.method.config), network.module, SPEC)
        return trainer, learner, self.params(trainer.template.params, classifier)

    def start(self, learner, params, batch):
        """One-step episodes whose scaled rewards, and so their targets, are the file's returns."""
        unit = Moments(jnp.float32(1e30), jnp.float32(0), jnp.float32(1))
        state = learner.start(params)
        state = state.replace(reward_scale=state.reward_scale._replace(moments=unit))
        ended, tags = (
            np.ones((1, len(self.frames)), bool),
            np.zeros((1, len(self.frames)), np.int32),
        )
        extras = {"log_prob": np.float32([batch["old_log_probs"]])}
        extras |= {"value": np.float32([batch["old_values"]]), "level": tags, "episode_step": tags}
        rewards = np.float32([batch["returns"]])
        return state, Rollout(
            self.frames[None], self.actions[None], rewards, ended, ~ended, extras, self.frames
        )

    def check_outputs(self, learner, params, expected, atol):
        count = len(expected["values"])
        prediction = jax.jit(learner.predict)(params, self.frames[:count])
        close(prediction.logits, expected["logits"], atol)
        close(prediction.value, expected["values"], atol)
        if "advantages" in expected:
            advantages = learner.advantage(params, prediction, self.actions[:count])
            close(advantages, expected["advantages"], atol)


def check_terms(metrics, expected):
    close([metrics[TERMS[name]] for name in expected], list(expected.values()), 1e-3)


@pytest.fixture(scope="module", params=["native", pytest.param("plain", marks=pytest.mark.slow)])
def golden(data, request):
    with jax.default_matmul_precision("highest"):
        yield Golden(data("golden_procgen.json"), native=request.param == "native")


def test_golden_inputs_follow_the_recipe(golden):
    checks = dict(golden.file["recipe_checks"])
    assert golden.frames.ravel()[:3].tolist() == checks.pop("frames")
    assert golden.frames.sum() == checks.pop("frames_sum")
    params = golden.build("ppo")[2] | golden.build("apdac")[2]
    for name, expected in checks.items():
        leaf = params
        for part in name.split("/"):
            leaf = leaf[part]
        close(leaf.ravel()[:3], expected, 1e-7)


@pytest.mark.parametrize("algo", ["ppo", "pdac", "apdac", "daac"])
def test_golden_network(golden, algo):
    _, learner, params = golden.build(algo)
    assert size_of(params) == golden.file["networks"][algo]["parameters"]
    golden.check_outputs(learner, params, golden.file["networks"][algo]["outputs"], 1e-5)


def test_golden_gae(golden):
    case = golden.file["gae"]
    rewards, values, last = (np.float32(case[k]) for k in ("rewards", "values", "last_values"))
    done = np.array(case["dones"], bool)
    config = golden.build("ppo")[1].config

    class LastValueIsTheObservation(Learner):
        has_memory = False

        def predict(self, params, obs, carry):
            return type("Prediction", (), {"value": obs})

    unit = Moments(jnp.float32(1e30), jnp.float32(0), jnp.float32(1))
    state = OnPolicyState({}, {}, RewardScale(unit, jnp.zeros(len(last))), 0)
    rollout = Rollout(
        None, done, rewards, done, done & False, {"value": values, "log_prob": values}, last
    )
    _, samples = LastValueIsTheObservation(config, None, SPEC).samples(state, rollout)
    close(samples["target"] - values.ravel(), np.ravel(case["advantages"]), 1e-5)
    close(samples["target"], np.ravel(case["returns"]), 1e-5)
    close(samples["advantage"], np.ravel(case["normalized_advantages"]), 1e-5)


@pytest.mark.parametrize("steps_per_call", [1, 5, 10**6])
def test_golden_reward_scaling(golden, steps_per_call):
    case = golden.file["reward_normalization"]
    rewards, dones = np.float32(case["rewards"]), np.array(case["dones"], bool)
    options = {"gamma": golden.hyper["reward_gamma"], "clip": golden.hyper["reward_clip"]}
    run, scale = jax.jit(partial(scale_rewards, **options)), RewardScale.start(rewards.shape[1])
    for first in range(0, len(rewards), steps_per_call):
        part = slice(first, first + steps_per_call)
        scale, scaled = run(scale, rewards[part], dones[part])
        close(scaled, case["scaled_rewards"][part], 1e-5, 1e-5)
        close(scale.moments.variance, case["variance"][part][-1], 1e-5, 1e-5)
    close(scale.moments, [case["final"][name] for name in Moments._fields], 1e-5, 1e-5)
    close(scale.sums, case["final"]["accumulators"], 1e-5, 1e-5)


def test_golden_apdac_update(golden):
    case = golden.file["apdac_update"]
    trainer, learner, params = golden.build("apdac", epochs=len(case["steps"]))
    state, rollout = golden.start(learner, params, case["batch"])

    [(after, metrics)] = trainer.learn([state], [rollout], [KEY], lambda share: None)
    golden.check_outputs(learner, after.params, case["after"], 1e-3)
    check_terms(metrics, {k: np.mean([s[k] for s in case["steps"]]) for k in case["steps"][0]})

    update = trainer.agent.update
    work, step = jax.jit(update.begin)(state, rollout, KEY), jax.jit(update.phases[0].step)
    for index, expected in enumerate(case["steps"]):
        work = step(
            work._replace(metrics=jax.tree.map(jnp.zeros_like, work.metrics)), rollout, index
        )
        check_terms(jax.tree.map(lambda x: x * len(case["steps"]), work.metrics), expected)


def test_golden_daac_update(golden):
    case = golden.file["daac_update"]
    trainer, learner, params = golden.build("daac", value_epochs=1)
    state, metrics = jax.jit(trainer.agent.update)(
        *golden.start(learner, params, case["batch"]), KEY
    )
    check_terms(metrics, case["terms"])
    golden.check_outputs(learner, state.params, case["after"], 1e-3)


@pytest.mark.parametrize(("classifier", "hidden"), [("linear", 0), ("mlp", 4)])
def test_golden_idaac_update(golden, classifier, hidden, monkeypatch):
    case = golden.file["idaac_update"]
    partners, steps = np.int32(case["partners"]), np.int32(case["episode_steps"])
    assert label_pairs(partners, steps)["earlier"].tolist() == case["labels"]
    monkeypatch.setattr("jaxrl_apdac.agents.idaac.draw_partners", lambda key, levels: partners)
    trainer, learner, params = golden.build(
        "idaac", classifier, value_epochs=1, classifier_hidden=hidden
    )
    state, rollout = golden.start(learner, params, golden.file["daac_update"]["batch"])
    rollout.extras["episode_step"] = steps[None]

    [(state, metrics)] = trainer.learn([state], [rollout], [KEY], lambda share: None)
    check_terms(metrics, case[classifier]["terms"])
    golden.check_outputs(learner, state.params, case[classifier]["after"], 1e-3)
