import re
import runpy
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest

import jaxrl_apdac
from jaxrl_apdac import evaluate
from jaxrl_apdac.runs.policy_file import read_policy
from jaxrl_apdac.runs.records import read_metrics, read_run, read_scores
from tests import april_tiny, tiny
from tests.sweep.helpers import TINY_APDAC, assert_complete, write

EXAMPLES = Path(__file__).parents[1] / "docs/examples"
pytestmark = pytest.mark.slow


@pytest.fixture
def example(monkeypatch, tmp_path):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    return run


def test_every_example_has_a_test():
    tests = [name for name in globals() if name.startswith("test_")]
    assert all(any(file.stem in name for name in tests) for file in EXAMPLES.glob("*.py"))


def test_drac_and_cbam_are_swept_beside_apdac_filmed_and_reported(command, tmp_path):
    algos = ["apdac", f"{EXAMPLES}/drac.py:drac", f"{EXAMPLES}/cbam.py:cbam"]
    short = {"algo": algos, "steps": tiny.STRIDE, "eval_episodes": 2, "curve_episodes": 2}
    file = write(tmp_path, TINY_APDAC | short)
    assert command("sweep", file).status == 0
    assert_complete(file)
    runs = tmp_path / "runs"
    assert read_metrics(runs / "bigfish/drac/seed-000")[0][-1]["loss/drac_value"] > 0

    seed = runs / "bigfish/cbam/seed-000"
    assert read_policy(seed / "policy.safetensors")[1]["network"]["kind"] == "own"
    film = ["--sets=test", "--video", "--videos=1", "--video-steps=4"]
    assert command("evaluate", seed, "--import-code", *film).status == 0
    assert list(seed.glob("evaluation/test-*.gif"))

    assert "3 methods" in command("report", runs, "--resamples=100").out
    page = (runs / "report/index.html").read_text()
    assert all(label in page for label in ("APDAC", "DrAC", "CBAM"))


def test_own_loop(example):
    caught = example("own_loop")["caught"]
    assert caught[:, :5].mean() < 0.35
    assert caught[:, -5:].mean() > 0.6


def test_gymnax_loop(example, optimised):
    names = example("gymnax_loop", 40)
    assert names["first"] < 1 < 3 < names["last"]


def test_pruning(monkeypatch, tmp_path):
    sizes = {"env": "starpilot", "steps": 20 * tiny.STRIDE, "eval_every": tiny.STRIDE}
    sizes = tiny.SETTINGS | sizes | {"curve_episodes": 1, "out": tmp_path}
    train = jaxrl_apdac.train
    monkeypatch.setattr(jaxrl_apdac, "train", lambda env, **flags: train(**flags | sizes))
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(1000, n_warmup_steps=100))
    study.optimize(runpy.run_path(str(EXAMPLES / "pruning.py"))["objective"], n_trials=1)
    assert study.trials[0].state == optuna.trial.TrialState.PRUNED
    assert list(study.trials[0].intermediate_values) == [64, 128]


def test_own_replay(example):
    assert example("own_replay")["metrics"]["pixel/loss/attention"] > 0


def test_learning_rates(example):
    idle, _, learned = example("learning_rates")["scores"]
    assert idle < 0.35 < 0.8 < learned


def test_changed_loss(example):
    names = example("changed_loss")
    assert 0 < names["held"] < names["free"] / 3


def train_with(monkeypatch, sizes):
    train = jaxrl_apdac.train
    monkeypatch.setattr(jaxrl_apdac, "train", lambda *own, **flags: train(*own, **flags | sizes))


def test_mujoco_scene(example, monkeypatch):
    sizes = april_tiny.tiny(env="jaco").recorded
    train_with(monkeypatch, {k: sizes[k] for k in sizes.keys() - {"env", "algo", "clip_values"}})
    seed = example("mujoco_scene", 72)["run"] / "seed-000"
    assert read_metrics(seed)[0][-1].keys() > {"pixel/loss/attention", "attention/objects"}
    assert list(read_scores(seed)["returns"]) == ["train", "inter", "ext-4", "ext-8"]


@pytest.mark.filterwarnings("ignore:the closest boxes")
def test_kinova(example, monkeypatch):
    """MuJoCo chooses its OpenGL once in a process, so `test_backdrops` plays the set `mujoco`."""
    pytest.importorskip("dm_control")
    sizes = {name: x for name, x in april_tiny.SIZES.items() if name != "entropy_delay"}
    train_with(monkeypatch, sizes | {"steps": 72, "imitation_batch": 2, "eval_episodes": 2})
    monkeypatch.setattr(
        jaxrl_apdac, "evaluate", lambda run, **flags: evaluate(run, env=flags["env"], sets="inter")
    )
    names = example("kinova", 3)
    seed = names["run"] / "seed-003"
    assert names["played"].returns["inter"][3] == read_scores(seed)["returns"]["inter"]
    assert read_run(seed)["settings"].items() >= {"clutter": 0.6, "blur": 0.8}.items()


def test_play(example):
    names = example("play", Path(__file__).parent / "data/format-1/bigfish/apdac/seed-000")
    frames, key = names["now"].obs, names["key"]
    assert not names["playing"].any()
    np.testing.assert_array_equal(names["exported"].call(frames, key), names["policy"](frames, key))


def test_the_tutorials_method_is_compared_with_apdac(spawn, tmp_path):
    page = (EXAMPLES.parent / "tutorial.md").read_text()
    for name, language in (("my_method.py", "python"), ("compare.toml", "toml")):
        (tmp_path / name).write_text(re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1])
    smaller = tiny.SETTINGS | {"steps": 64, "seeds": 1, "eval_episodes": 2, "curve_episodes": 2}
    changes = [f"--set={name}={value}" for name, value in smaller.items()]
    sweep = spawn("sweep", "compare.toml", *changes, cwd=tmp_path)
    output, _ = sweep.communicate()
    assert sweep.returncode == 0, output
    assert "Spatial gates" in (tmp_path / "runs-compare/report/index.html").read_text()
