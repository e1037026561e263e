import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxrl_apdac
from jaxrl_apdac.runs.records import read_metrics, read_scores
from tests import april_tiny
from tests.april_tiny import quick_compiles as quick_compiles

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
    assert all(f"test_{file.stem}" in globals() for file in EXAMPLES.glob("*.py"))


def test_own_loop(example):
    caught = example("own_loop")["caught"]
    assert caught[:, :5].mean() < 0.35
    assert caught[:, -5:].mean() > 0.6


def test_learning_rates(example):
    idle, _, learned = example("learning_rates")["scores"]
    assert idle < 0.35 < 0.8 < learned


def test_changed_loss(example):
    names = example("changed_loss")
    assert 0 < names["held"] < names["free"] / 3


def test_mujoco_scene(example, monkeypatch):
    train, sizes = jaxrl_apdac.train, april_tiny.tiny(env="jaco").recorded
    sizes = {name: value for name, value in sizes.items() if name not in ("env", "algo")}
    monkeypatch.setattr(jaxrl_apdac, "train", lambda *own, **flags: train(*own, **flags | sizes))
    seed = example("mujoco_scene", 72)["run"] / "seed-000"
    assert read_metrics(seed)[0][-1].keys() > {"pixel/loss/attention", "attention/objects"}
    assert list(read_scores(seed)["returns"]) == ["train", "inter"]


def test_play(example):
    names = example("play", Path(__file__).parent / "data/format-1/bigfish/apdac/seed-000")
    frames, key = names["now"].obs, names["key"]
    assert not names["playing"].any()
    np.testing.assert_array_equal(names["exported"].call(frames, key), names["policy"](frames, key))
