"""`train`, and runs on a user's own environments, networks and optimisers."""

import csv
import json
import signal
from contextlib import nullcontext
from functools import partial

import flax.linen as nn
import gymnasium
import jax
import numpy as np
import optax
import pytest
from gymnasium.wrappers import TimeLimit, TransformReward

from jaxrl_apdac import InputError, environments, evaluate, load_policy, train
from jaxrl_apdac.envs.custom.gym_batch import GymGame
from jaxrl_apdac.families.registry import resolve
from jaxrl_apdac.runs.checkpoints import Checkpoints
from jaxrl_apdac.runs.records import read_metrics, read_run, read_scores
from jaxrl_apdac.training.evaluate import Evaluator
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.seeds import key_for, streams_for
from tests import april_tiny, own_envs, tiny

DIAL = "tests.own_envs:Mine/Dial-v0"
SIZES = {"num_envs": 2, "rollout_steps": 4, "minibatches": 1, "eval_episodes": 6}


class Linear(nn.Module):
    @nn.compact
    def __call__(self, frames):
        x = frames.reshape(frames.shape[0], -1) / 255
        return nn.Dense(3)(x), nn.Dense(1)(x)


def train_own(out, env=DIAL, **flags):
    own = {"network": Linear(), "optimizer": optax.sgd(0.1), "quiet": True, "out": out}
    return train(env, **own | SIZES | flags) / "seed-000"


def evaluator(policy):
    return Evaluator(lambda weights, frames, key: policy(frames, key), Execution.choose())


def test_ones_own_network_trains_resumes_exactly_and_scores_the_same_when_loaded(tmp_path, capsys):
    handler = signal.getsignal(signal.SIGINT)
    seed = train_own(tmp_path / "a", steps=24, eval_every=8)
    train_own(tmp_path / "b", steps=8, eval_every=8)
    tiny.assert_same_seed(train_own(tmp_path / "b", steps=24, eval_every=8), seed)
    assert (capsys.readouterr().out, signal.getsignal(signal.SIGINT)) == ("", handler)
    settings = read_run(seed)["settings"]
    assert (settings["network"], "width" in settings) == ("Linear", False)

    policy, scores = load_policy(seed, network=Linear()), read_scores(seed)["returns"]["test"]
    played = evaluator(policy).play(GymGame(DIAL).make, "test", [0], 24, [{}], 6)
    assert played.returns[0].tolist() == scores
    assert len(set(scores)) > 1
    assert evaluate(seed, env=DIAL, network=Linear(), quiet=True).returns["test"][0] == scores
    with pytest.raises(InputError, match=r"your own, Linear.*load_policy\(path, network="):
        load_policy(seed)
    with pytest.raises(InputError, match="--optimizer was own, now"):
        train_own(tmp_path / "a", optimizer=None)


def test_ctrl_c_in_a_program_saves_and_a_diverged_seed_raises(tmp_path, request):
    # A shell has its background jobs ignore the signal.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))

    class Interrupted(own_envs.Dial):
        steps = 0

        def step(self, action):
            Interrupted.steps += 1
            if Interrupted.steps == 60:
                signal.raise_signal(signal.SIGINT)  # on this thread, which is not the main one
            return super().step(action)

    with pytest.raises(KeyboardInterrupt):
        train_own(tmp_path, lambda: TimeLimit(Interrupted(), 9), steps="16k")
    assert 48 <= Checkpoints(tmp_path / "Interrupted/apdac/seed-000/checkpoints").steps()[-1] < 8000
    with pytest.raises(FloatingPointError, match="seed 0: its loss or weights turned NaN"):
        train_own(tmp_path, optimizer=optax.scale(np.nan), steps=8)


@pytest.mark.slow
def test_the_command_trains_films_and_reports_on_a_gymnasium_id(command, tmp_path):
    sizes = [f"--{name.replace('_', '-')}={value}" for name, value in SIZES.items()]
    flags = [f"--env={DIAL}", "--algo=idaac", "--width=0.25", "--steps=16", f"--out={tmp_path}"]
    assert command("apdac", *flags, *sizes).status == 0
    seed = tmp_path / "Mine-Dial-v0/idaac/seed-000"
    assert command("evaluate", seed, f"--env={DIAL}", "--video").status == 0
    with (seed / "evaluation/test.csv").open() as file:
        returns = [float(row["return"]) for row in csv.DictReader(file)]
    assert returns == read_scores(seed)["returns"]["test"]
    assert (seed / "evaluation/test-0.gif").exists()
    assert command("report", tmp_path).status == 0
    assert "Mine-Dial-v0" in (tmp_path / "report/index.html").read_text()


@pytest.mark.slow
def test_april_trains_on_ones_own_task_and_its_policy_scores_the_same_when_loaded(
    command, tmp_path
):
    task = environments.gymnasium_task(
        lambda: TimeLimit(own_envs.Labelled(), 4), [[1, 1]], name="dial"
    )
    flags = april_tiny.tiny().recorded
    left_out = ("env", "image_size", "object_radius", "clip_values")
    flags = {name: value for name, value in flags.items() if name not in left_out}
    seed = train(task, **flags, steps=72, eval_episodes=3, out=tmp_path) / "seed-000"
    policy, streams = load_policy(seed), streams_for(0, "eval/inter", 0, 3)
    played = evaluator(lambda obs, key: policy(obs["image"])).play_scenes(
        lambda rows: task.make(rows, image_size=7), streams[None], [key_for(0, "")], [{}]
    )
    assert played.returns[0].tolist() == pytest.approx(read_scores(seed)["returns"]["inter"], 1e-6)
    assert np.ptp(played.returns) > 0.01
    tiny.assert_refused(command("evaluate", seed), "pass it to jaxrl_apdac.evaluate as env")
    again = evaluate(seed, env=task, sets="inter", quiet=True).returns["inter"][0]
    assert again == pytest.approx(played.returns[0].tolist(), 1e-6)
    assert command("report", tmp_path).status == 0


@pytest.mark.parametrize(
    ("env", "algo", "folder"),
    [
        ("BigFish", None, "bigfish/apdac"),
        ("walker", None, "walker/april-lean"),
        ("ALE/Pong-v5", None, "pong/april-lean-added-noise"),
        ("pong", "attention_only", "pong/attention-only-lean-added-noise"),
        (DIAL, "PPO", "Mine-Dial-v0/ppo"),
    ],
)
def test_the_environment_or_algorithm_chooses_the_trainer(env, algo, folder):
    run = resolve(None, env, algo, {"seeds": np.int64(2), "gamma": np.float32(0.5)})
    assert str(run.folder) == f"runs/{folder}"


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("bigfsh", {}, "Did you mean 'bigfish'"),
        ("bigfish", {"learning_rte": 1}, "Did you mean 'learning_rate'"),
        ("bigfish", {"seeds": "many"}, "seeds: 'many' is not a whole number"),
        ("bigfish", {"gamma": "0.9"}, "gamma must be a number"),
        ("bigfish", {"network": Linear}, "an instance of a Linen module"),
        ("bigfish", {"network": Linear()}, r"logits must be float32 of shape \(batch, 15\)"),
        ("bigfish", {"network": Linear(), "width": 2}, "width does not apply to your own network"),
        ("bigfish", {"optimizer": optax.adam}, "optimizer must be such as"),
        ("navworld", {"network": Linear()}, "PPO family only"),
        (DIAL, {"num_levels": 3}, "--num-levels does not apply to --env Mine-Dial-v0"),
        ("CartPole-v1", {}, "must be a Box of uint8"),
        (own_envs.Labelled, {"algo": "april"}, "APRiL needs a Task"),
    ],
)
def test_what_cannot_be_used_is_named_before_anything_is_written(tmp_path, env, arguments, message):
    with pytest.raises(InputError, match=message):
        train(env, **arguments, out=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["procgen", "control", "atari"])
def test_a_batch_of_our_environments_matches_its_spec(name):
    batch = getattr(environments, name)(
        {"procgen": "Maze", "control": "navworld"}.get(name, "Pong"), 2
    )
    batch.reset()
    actions = np.zeros((2, batch.spec.num_actions)) if name == "control" else np.zeros(2, int)
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), batch.step(actions).obs
    )
    assert shapes == batch.spec.obs


class ValueOfZero(nn.Module):
    @nn.compact
    def __call__(self, frames):
        logits, value = Linear()(frames)
        return logits, 0 * value


def test_a_seed_whose_returns_have_no_variance_to_explain_trains_to_the_end(tmp_path):
    def unrewarded():
        return TransformReward(gymnasium.make(DIAL), lambda reward: 0.0)

    seed = train_own(tmp_path, unrewarded, network=ValueOfZero(), steps=16)
    rows = list(map(json.loads, (seed / "metrics.jsonl").read_text().splitlines()))
    assert [row["step"] for row in rows if "approx_kl" in row] == [8, 16]
    assert not any("explained_variance" in row for row in rows)
    assert read_scores(seed)["step"] == 16


@pytest.mark.parametrize("raises", [False, True])
def test_a_callback_sees_every_row_and_can_stop_a_run_which_then_resumes(raises, tmp_path):
    sizes = {"num_envs": 2, "rollout_steps": 4, "minibatches": 1, "steps": 800, "eval_every": 8}
    sizes |= {"width": 0.25, "blocks": "0,0,0", "eval_episodes": 2, "curve_episodes": 2}
    go, seen = partial(train, DIAL, out=tmp_path, first_seed=4, quiet=True, **sizes), []

    def callback(seed, row):
        seen.append((seed, row))
        if raises and len(seen) == 3:
            raise LookupError("pruned")
        return len(seen) == 3

    with pytest.raises(LookupError, match="pruned") if raises else nullcontext():
        go(callback=callback)
    (folder,) = tmp_path.glob("*/*/seed-004")
    rows = read_metrics(folder)[0]
    assert seen == [(4, row) for row in rows[:3]]
    assert "test/return" in seen[0][1]
    assert len(rows) < 10
    assert not (folder / "scores.json").exists()
    go(steps=80)
    assert read_metrics(folder)[0][: len(rows)] == rows
    assert (folder / "scores.json").exists()
