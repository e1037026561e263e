"""The smallest Procgen runs that still use every part of the trainer."""

import json
from pathlib import Path

import numpy as np

from jaxrl_apdac.runs.policy_file import read_policy

SETTINGS = {"env": "bigfish", "width": 0.25, "embedding": 16, "num_envs": 4, "rollout_steps": 16}
SETTINGS |= {"minibatches": 2}
STRIDE = 64
FLAGS = [
    *(f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()),
    *("--eval-episodes=2", "--curve-episodes=2"),
]
TRAIN = ["apdac", *FLAGS, "--seeds=2", "--eval-every=128"]
RUN = Path("bigfish/apdac")


def rows(seed_folder):
    """The metrics that do not depend on the clock."""
    lines = (seed_folder / "metrics.jsonl").read_text().splitlines()
    return [{k: v for k, v in json.loads(x).items() if not k.startswith("speed/")} for x in lines]


def assert_same_seed(ours, theirs):
    weights = (read_policy(folder / "policy.safetensors")[0] for folder in (ours, theirs))
    np.testing.assert_equal(*weights)
    assert rows(ours) == rows(theirs)
    assert (ours / "scores.json").read_text() == (theirs / "scores.json").read_text()


def assert_refused(outcome, *phrases):
    assert outcome.status == 2
    assert "Traceback" not in outcome.err
    for phrase in phrases:
        assert phrase in " ".join(outcome.err.replace("│", " ").split())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
