"""Runs that were stored in format version 1. Never write these files again."""

import json
import shutil
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxrl_apdac import InputError, load_policy, train
from jaxrl_apdac.runs.records import read_run, read_scores
from tests import tiny

DATA = Path(__file__).parent / "data"
STORED = DATA / "format-1"
RUNS = ["bigfish/apdac", "navworld/april-small", "pong/april-small"]


class Coarse(nn.Module):
    """The network of a user's own with which the run on maze was trained."""

    @nn.compact
    def __call__(self, frames):
        x = frames[:, ::16, ::16].reshape(frames.shape[0], -1) / 255
        return nn.Dense(15)(x), nn.Dense(1)(x)


EARLIER = [
    *(("format-1", run, {}) for run in RUNS),
    ("first-release", "bigfish/idaac", {}),
    ("first-release", "jaco/april-small", {}),
    ("first-release", "maze/apdac", {"network": Coarse()}),
]
SECOND = ["bigfish/ppo-hard", "Mine-Dial-v0/ppo", "navworld/april-lean", "pong/april-lean"]
"""A new run of each of these commands would have other defaults than they were stored with."""


def expected(release, run):
    """What the code that stored the run went on to do."""
    return json.loads((DATA / release / "expected.json").read_text())[run]


def test_the_stored_runs_are_small():
    assert sum(path.stat().st_size for path in DATA.rglob("*") if path.is_file()) < 3e6


@pytest.mark.parametrize(
    ("release", "run", "given"), [*EARLIER, *(("second-release", run, {}) for run in SECOND)]
)
def test_a_stored_policy_acts_as_it_did_and_exports_for_any_batch_size(release, run, given):
    policy = load_policy(DATA / release / run / "seed-000", **given)
    known, key = expected(release, run), jax.random.key(0)
    frames = np.random.default_rng(0).integers(256, size=known["frames"], dtype=np.uint8)
    np.testing.assert_allclose(policy(frames, key), known["actions"], atol=1e-6)
    exported = jax.export.deserialize(policy.export().serialize())
    assert exported.platforms == ("cpu", "cuda", "tpu")
    np.testing.assert_allclose(exported.call(frames, key), known["actions"], atol=1e-6)
    assert len(exported.call(frames[:1], key)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("release", "run", "given"), EARLIER)
def test_a_stored_run_resumes_as_it_would_have(release, run, given, tmp_path):
    seed = shutil.copytree(DATA / release / run, tmp_path / run) / "seed-000"
    before, rows = tiny.rows(seed), expected(release, run)["rows"]
    options = {"steps": rows[-1]["step"], "eval_episodes": 2, "curve_episodes": 2}
    train(**read_run(seed)["settings"] | options | given, out=tmp_path, quiet=True)
    assert_went_on(seed, before, rows)


@pytest.mark.slow
@pytest.mark.parametrize("run", SECOND)
def test_the_command_that_stored_a_run_resumes_it_with_its_own_defaults(command, run, tmp_path):
    seed = shutil.copytree(DATA / "second-release" / run, tmp_path / run) / "seed-000"
    before, rows = tiny.rows(seed), expected("second-release", run)["rows"]
    words = read_run(seed)["command"][1:]
    words += ["--background=noise"] if "pong" in run else []  # the changelog's upgrade step
    assert command(*words, f"--steps={rows[-1]['step']}", f"--out={tmp_path}").status == 0
    assert_went_on(seed, before, rows)


def assert_went_on(seed, before, rows):
    assert tiny.rows(seed)[: len(before)] == before
    for ours, theirs in zip(tiny.rows(seed)[len(before) :], rows, strict=True):
        assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=1e-3, abs=1e-5)
    assert read_scores(seed)["step"] == rows[-1]["step"]


@pytest.mark.slow
def test_the_stored_runs_are_evaluated_and_reported(command, tmp_path):
    runs = shutil.copytree(STORED, tmp_path / "runs")
    assert [command("evaluate", runs / run).status for run in RUNS] == [0, 0, 0]
    assert command("report", runs).status == 0
    page = (runs / "report/index.html").read_text().lower()
    assert all(f"{run.split('/')[0]}</t" in page for run in RUNS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut short or is not a policy file"),
        (lambda data: b"", "cut short or is not a policy file"),
        (lambda data: b"PK\x03\x04" + data, "cut short or is not a policy file"),
        (lambda data: safetensors.numpy.save({"w": np.ones(1)}), "not written by jaxrl_apdac"),
        (
            lambda data: data.replace(b'version\\": 1', b'version\\": 2'),
            "format version 2.*Upgrade",
        ),
    ],
)
def test_a_cut_foreign_or_newer_policy_file_gets_a_clear_error(tmp_path, change, message):
    data = (STORED / RUNS[0] / "seed-000/policy.safetensors").read_bytes()
    (tmp_path / "policy.safetensors").write_bytes(change(data))
    with pytest.raises(InputError, match=message):
        load_policy(tmp_path)
