import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl_apdac
from jaxrl_apdac.base.checks import parse_count
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.runs.checkpoints import Checkpoints
from jaxrl_apdac.runs.folder import open_seeds
from jaxrl_apdac.runs.records import read_run, read_scores
from tests import tiny
from tests.tiny import RUN, TRAIN, assert_refused

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="describes the CPU")


def test_a_run_leaves_the_documented_files(finished):
    seed = finished / RUN / "seed-001"
    assert {path.name for path in seed.glob("[!.]*")} == {
        *("run.json", "metrics.jsonl", "scores.json", "policy.safetensors"),
        *("checkpoints", "tensorboard"),
    }
    run, scores, rows = read_run(seed), read_scores(seed), tiny.rows(seed)
    assert (run["format_version"], run["seed"], run["steps"], run["device_count"]) == (1, 1, 384, 1)
    assert run["evaluation"]["levels"] == {"train": [0, 199], "test": [200, 2**31 - 2]}
    assert {"jax", "envpool"} <= set(run["versions"])
    assert [row["step"] for row in rows] == list(range(64, 385, 64))
    assert [row["step"] for row in rows if "test/return" in row] == [128, 256, 384]
    assert scores["step"] == 384
    assert {name: len(own) for name, own in scores["returns"].items()} == {"train": 2, "test": 2}


@on_cpu
def test_more_steps_and_seeds_give_the_uninterrupted_run(finished, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # so that the folder is relative
    assert command(*TRAIN, "--steps=256", "--seeds=1", "--first-seed=1").status == 0
    outcome = command(*TRAIN, "--steps=400")
    assert outcome.status == 0
    for seed in ("seed-000", "seed-001"):
        tiny.assert_same_seed(tmp_path / "runs" / RUN / seed, finished / RUN / seed)
    for phrase in (
        "Device",
        "float32",
        "Memory",
        "Disk",
        "Resuming from step 256",
        "95% interval",
        "±",
    ):
        assert phrase in outcome.out
    assert outcome.out.endswith("Files: runs/bigfish/apdac\n")
    assert "\x1b" not in outcome.out


def test_a_finished_run_is_only_summarised(copy, command):
    seed = copy / RUN / "seed-000"
    before = [(seed / name).stat().st_mtime_ns for name in ("scores.json", "policy.safetensors")]
    outcome = command(*TRAIN, "--steps=400", "--out", copy)
    means = [np.mean(read_scores(own)["returns"]["test"]) for own in (copy / RUN).iterdir()]
    # Student's t with one degree of freedom is 12.706, and the standard error half the gap.
    assert f"test   {np.mean(means):.2f} ± {12.706 * np.ptp(means) / 2:.2f}" in outcome.out
    assert [(seed / n).stat().st_mtime_ns for n in ("scores.json", "policy.safetensors")] == before


def test_a_run_can_go_on_with_fresh_games(copy, command):
    assert command(*TRAIN, "--steps=448", "--out", copy, "--fresh-games").status == 0
    assert read_run(copy / RUN / "seed-000")["fresh_games"] == [384]
    assert tiny.rows(copy / RUN / "seed-000")[-1]["step"] == 448


def test_a_seed_whose_loss_turns_nan_is_named_and_the_other_goes_on(copy, command):
    checkpoints = Checkpoints(copy / RUN / "seed-001/checkpoints")
    arrays = checkpoints.load(384)
    arrays["agent.params.value_head.bias"] = np.float32([np.nan])
    shutil.rmtree(copy / RUN / "seed-001/checkpoints")
    checkpoints.save(384, arrays)
    outcome = command(*TRAIN, "--steps=512", "--out", copy)
    assert outcome.status == 1
    assert re.fullmatch(r"error: seed 1 has no score: .*NaN.* at step 448\n", outcome.err)
    assert read_scores(copy / RUN / "seed-000")["step"] == 512


def test_the_readmes_snippet_acts_in_a_new_process_without_envpool(finished, tmp_path):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    (tmp_path / "runs").symlink_to(finished)
    check = (
        "assert actions.shape == (len(frames),); import sys; assert 'envpool' not in sys.modules"
    )
    snippet = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    subprocess.run([sys.executable, "-c", snippet + check], cwd=tmp_path, check=True)


def test_a_policy_names_what_is_wrong_with_its_input_or_its_file(copy):
    path = copy / RUN / "seed-000/policy.safetensors"
    with pytest.raises(InputError, match=r"uint8 of shape \(batch, 64, 64, 3\)"):
        jaxrl_apdac.load_policy(path)(np.zeros((1, 64, 64, 3)), jax.random.key(0))
    whole = path.read_bytes()
    newer = whole.replace(rb"format_version\": 1", rb"format_version\": 9")
    for content, cause in ((whole[:-9], "cut short"), (b"{}", "cut short"), (newer, "version 9")):
        path.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            jaxrl_apdac.load_policy(path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env=bigfsh", "Did you mean 'bigfish'?"),
        ("--algo=apdca", "Did you mean 'apdac'?"),
        ("--difficulty=medium", "easy, hard"),
        ("--seeds=0", "--seeds must be at least 1 and at most 100000, got 0"),
        ("--first-seed=-1", "--first-seed must be at least 0"),
        ("--steps=0", "--steps must be at least 1"),
        ("--steps=lots", "'lots' is not a whole number"),
        ("--minibatches=7", "--minibatches 7 does not divide"),
        ("--gamma=1.5", "--gamma must be at least 0 and at most 1"),
        ("--learning-rate=nan", "--learning-rate must be"),
        ("--epochs=0", "--epochs must be at least 1"),
        ("--width=0.3", "multiple of 0.25"),
        ("--shared-stages=4", "--shared-stages must be"),
        ("--algo=daac --shared-stages=1", "--shared-stages must be 0"),
        ("--order-coef=1", "--order-coef does not apply to --algo apdac"),
        ("--num-levels=2147483647", "to leave levels for testing"),
        ("--name=../elsewhere", "--name must be the name of one folder"),
        ("--seeds=1e9", "--seeds must be at most 100,000"),
        ("--num-envs=100k", "one seed needs about"),
        ("--host=4/4", "four hosts are 0/4 to 3/4"),
        ("--host=first", "--host must be I/N"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(command, tmp_path, flags, message):
    assert_refused(command(*TRAIN, "--out", tmp_path / "runs", *flags.split()), message)
    assert not list(tmp_path.iterdir())


def test_an_unwritable_folder_is_named(command, tmp_path):
    (tmp_path / "file").write_text("keep")
    assert_refused(command(*TRAIN, "--out", tmp_path / "file"), "cannot write to", "--out")
    assert (tmp_path / "file").read_text() == "keep"


@pytest.mark.parametrize("seeds", ["--first-seed=0", "--first-seed=5"])
def test_changed_settings_are_named_and_nothing_is_touched(copy, command, seeds):
    before = tiny.contents(copy)
    outcome = command(*TRAIN, "--out", copy, seeds, "--gamma=0.9", "--clip=0.1")
    assert_refused(outcome, "--gamma was 0.999, now 0.9", "--clip was 0.2, now 0.1")
    assert tiny.contents(copy) == before


def test_a_second_writer_is_refused_and_touches_nothing(copy, command):
    shutil.rmtree(copy / RUN / "seed-000")
    before = tiny.contents(copy)
    with open_seeds(copy / RUN, [1], read_run(copy / RUN / "seed-001")):
        assert_refused(command(*TRAIN, "--out", copy), "another process is training", "seed-001")
    assert tiny.contents(copy) == before


def test_a_run_from_a_newer_release_is_refused(copy, command):
    path = copy / RUN / "seed-000/run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    assert_refused(command(*TRAIN, "--out", copy), "format version 2")


def test_a_dry_run_states_the_budget_and_writes_nothing(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = command("apdac", "--env=bigfish", "--seeds=10", "--dry-run").out
    assert "24,985,600 steps each, 1,199,088 parameters" in out
    assert not list(tmp_path.iterdir())


@on_cpu
def test_an_idle_nvidia_gpu_gets_an_install_hint(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "NVIDIA" not in command(*TRAIN, "--dry-run").out
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert f'--with "jax[cuda13]=={jax.__version__}"' in command(*TRAIN, "--dry-run").out


def test_variants_get_folders_of_their_own_and_print_their_settings(command):
    flags = ("--env=Miner", "--algo=IDAAC", "--preset=strong", "--difficulty=hard", "--dry-run")
    out = command("apdac", *flags).out
    for phrase in ("miner/idaac-strong-hard", "value_every=32", "width=2.0 (paper: 1.0)"):
        assert phrase in " ".join(out.split())


@pytest.mark.parametrize("text", ["25M", "25m", "25e6", "25_000_000", "25000k", "0.025B", "2.5e7"])
def test_steps_can_be_written_many_ways(text):
    assert parse_count(text) == 25_000_000
