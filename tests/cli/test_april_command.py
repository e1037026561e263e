import contextlib
import io
import shutil
import sys
from functools import partial

import jax
import numpy as np
import pytest
from PIL import Image

from jaxrl_apdac import evaluate, load_policy
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.cli.main import main
from jaxrl_apdac.envs.control import jaco
from jaxrl_apdac.families.april.control import ControlSets, control_trainer
from jaxrl_apdac.families.april.control_settings import CONTROL
from jaxrl_apdac.ops.trees import bytes_of
from jaxrl_apdac.runs.checkpoints import Checkpoints
from jaxrl_apdac.runs.policy_file import read_policy
from jaxrl_apdac.runs.records import read_metrics, read_run, read_scores, write_json
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.seeds import streams_for
from tests.april_tiny import tiny, tiny_flags

SETS = ["train", "inter", "ext-4", "ext-8"]
SHORT = ["--eval-episodes", "4", "--curve-episodes", "4", "--eval-every", "96"]


def train(out, *flags, algo="april", env="navworld", status=0):
    arguments = ["april", *tiny_flags(algo, env), *SHORT, "--out", str(out), *flags]
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(arguments) == status
    return out / env / f"{algo}-small" / "seed-000"


def curves(seed):
    return [{k: v for k, v in row.items() if "speed" not in k} for row in read_metrics(seed)[0]]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs"), "--steps", "192", "--save-every", "144")


@pytest.fixture(scope="module")
def evaluation():
    execution = Execution.choose()
    return ControlSets(tiny(), control_trainer(tiny(), execution)[0], execution)


def test_a_run_scores_both_agents_and_the_attention_from_before_training(run):
    record, scores = read_run(run), read_scores(run)
    assert (record["study"], record["settings"]["algo"]) == ("april", "april")
    assert record["departures"]["batch_size"] == {"value": 4, "paper": 64}
    points = [row for row in curves(run) if "inter/return" in row]
    assert [row["step"] for row in points] == [0, 96, 192]
    regions = ["objects", "distractors", "background"]
    names = {f"{agent}{name}/return" for agent in ("", "state/") for name in SETS}
    assert points[0].keys() == {"step", *names, *(f"attention/{region}" for region in regions)}
    assert points[0]["attention/objects"] == pytest.approx(0.5, abs=0.01)
    assert list(scores["returns"]) == list(scores["attention"]) == SETS
    assert scores["attention"]["inter"] == {r: points[-1][f"attention/{r}"] for r in regions}


@pytest.mark.slow
def test_a_killed_run_resumes_to_exactly_the_uninterrupted_one(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "navworld/april-small/seed-000")
    shutil.rmtree(copy / "checkpoints/192")
    (copy / "scores.json").unlink()
    train(tmp_path, "--steps", "192")
    assert (curves(copy), read_scores(copy)) == (curves(run), read_scores(run))
    ours, theirs = (Checkpoints(seed / "checkpoints").load(192) for seed in (copy, run))
    assert theirs["replay.written"].min() > len(theirs["replay.rows.acted"])  # it has wrapped
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


@pytest.mark.slow
def test_a_run_killed_before_any_checkpoint_logs_step_zero_once(tmp_path):
    seed = train(tmp_path, "--steps", "24", algo="state")
    shutil.rmtree(seed / "checkpoints")
    for name in ("policy.safetensors", "scores.json"):
        (seed / name).unlink()
    assert [row["step"] for row in curves(train(tmp_path, "--steps", "24", algo="state"))] == [
        0,
        24,
    ]
    assert "attention" not in read_scores(seed)
    assert not any(name.startswith("state/") for name in curves(seed)[0])
    assert load_policy(seed)(np.zeros((3, 10), np.float32)).shape == (3, 2)
    with pytest.raises(InputError, match=r"states must be float32 of shape \(batch, 10\)"):
        load_policy(seed)(np.zeros((3, 12, 12, 3), np.uint8))


def test_the_saved_policy_acts_from_pixels_alone_as_the_evaluated_one(run, evaluation):
    weights, policy, states = read_policy(run / "policy.safetensors")[0], load_policy(run), []
    assert not any("critic" in name for name in weights)
    evaluation.play(
        "inter", [0], 0, [weights], 4, watch=lambda now, live: states.append(now.obs["state"])
    )
    env = evaluation.make_env("inter", evaluation.scenes("inter", 0, 4))
    opening = env.reset().obs
    moved = env.step(np.asarray(policy(opening["image"]))).obs["state"]
    assert (moved != opening["state"]).any()
    np.testing.assert_allclose(moved, states[1], atol=1e-6)


def test_attention_scores_are_means_over_the_pixels_of_each_region(run, evaluation):
    weights = evaluation.network.weights(read_policy(run / "policy.safetensors")[0])
    obs = evaluation.make_env("ext-8", evaluation.scenes("ext-8", 0, 4)).reset().obs
    (attention, target), labels = map(np.asarray, evaluation.maps(weights, obs)), obs["labels"]
    masks = {
        "objects": np.isin(labels, [1, 2]),
        "distractors": labels > 2,
        "background": labels == 0,
    }
    expected = {region: attention[mask].mean() for region, mask in masks.items()}
    assert read_scores(run)["attention"]["ext-8"] == pytest.approx(expected, rel=1e-5)
    np.testing.assert_array_equal(target > 0, (labels > 0) & (labels <= 5))


def test_the_train_set_replays_the_first_training_scenes_and_the_others_none(evaluation):
    streams = streams_for(3, "train", 0, 4).tolist()
    expected = [[stream, episode] for episode in range(3) for stream in streams][:10]
    assert evaluation.scenes("train", 3, 10).tolist() == expected
    inter = evaluation.scenes("inter", 3, 100)
    assert len(set(inter[:, 0]) - set(streams)) == 100
    np.testing.assert_array_equal(evaluation.scenes("ext-8", 3, 10), inter[:10])


@pytest.mark.parametrize("env", ["navworld", "jaco", "walker"])
def test_replay_holds_one_uint8_frame_and_its_labels_per_step(env):
    settings = CONTROL.resolve(env)
    replay = control_trainer(settings, Execution.choose())[1].template[1]
    assert replay.rows.obs["image"].dtype == np.uint8
    rows = replay.rows.acted.size  # rounded up to a whole number per environment
    assert (
        settings.values["replay_size"]
        <= rows
        < settings.values["replay_size"] + settings.values["num_envs"]
    )
    assert bytes_of(replay) / rows < settings.values["image_size"] ** 2 * (3 + 1) + 150


@pytest.mark.parametrize(
    "flags", [["--replay-size", "1b"], ["--actor-hidden", ",".join(["65536"] * 20)]]
)
def test_a_run_too_large_for_memory_is_refused_with_its_size_and_flags(flags, tmp_path, capsys):
    assert main(["april", "--env", "navworld", "--out", str(tmp_path / "runs"), *flags]) == 2
    message = capsys.readouterr().err
    assert all(part in message for part in ("needs about", "GB", "--replay-size"))
    assert not any(tmp_path.iterdir())


def test_a_dry_run_prints_the_memory(command, tmp_path):
    outcome = command("april", "--env=navworld", f"--out={tmp_path}/runs", "--dry-run")
    assert (outcome.status, "Memory" in outcome.out) == (0, True)
    assert not any(tmp_path.iterdir())


def test_a_missing_extra_is_named_before_anything_is_written(tmp_path, capsys, monkeypatch):
    jaco._model.cache_clear()
    for name in ("mujoco", "dm_control"):
        monkeypatch.setitem(sys.modules, name, None)
    assert main(["april", "--env", "jaco", "--out", str(tmp_path / "runs")]) == 2
    assert "control" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_diverged_seed_is_reported_and_has_no_score(tmp_path):
    flags = ["--steps", "192", "--state-learning-rate", "1e38"]
    seed = train(tmp_path, *flags, algo="state", status=1)
    assert "NaN" in read_run(seed)["failure"]
    assert read_scores(seed) is None


@pytest.mark.slow
def test_walker_trains_on_pairs_of_frames_and_resumes_exactly(tmp_path):
    pytest.importorskip("dm_control")
    whole = train(tmp_path / "whole", "--steps", "192", algo="baseline", env="walker")
    for steps in ("96", "192"):
        resumed = train(tmp_path / "resumed", "--steps", steps, algo="baseline", env="walker")
    assert curves(resumed) == curves(whole)
    assert list(read_scores(whole)["returns"]) == SETS


@pytest.mark.slow
def test_a_run_from_before_its_task_had_ext_sets_stays_finished_and_can_be_extended(tmp_path):
    pytest.importorskip("dm_control")
    again = partial(train, tmp_path, algo="baseline", env="walker")
    seed = again("--steps", "96")
    record, scores = read_run(seed), read_scores(seed)
    scores["returns"] = {name: scores["returns"][name] for name in SETS[:2]}
    write_json(seed / "scores.json", scores)
    again("--steps", "96", status=2)  # the run says that it had four sets, so these are damaged
    record["evaluation"]["sets"] = SETS[:2]
    write_json(seed / "run.json", record)
    assert read_scores(again("--steps", "96")) == scores
    assert list(read_scores(again("--steps", "192"))["returns"]) == SETS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "flags"),
    [
        ("baseline", "--return-steps=3"),
        ("april", "--silhouettes --attention-optimizer=soap --attention-layers=8x3"),
    ],
)
def test_a_dm_control_task_trains_resumes_exactly_and_is_scored_again(tmp_path, algo, flags):
    pytest.importorskip("dm_control")
    again = partial(train, algo=algo, env="reacher-easy")
    whole = again(tmp_path / "whole", *flags.split(), "--steps=192")
    for steps in ("96", "192"):
        resumed = again(tmp_path / "resumed", *flags.split(), f"--steps={steps}")
    assert curves(resumed) == curves(whole)
    assert list(read_scores(whole)["returns"]) == SETS
    replayed = evaluate(whole, sets="ext-8", quiet=True).returns["ext-8"][0]
    assert replayed == read_scores(whole)["returns"]["ext-8"]
    evaluate(whole, sets="inter", episodes=1, video=True, videos=1, video_steps=2, quiet=True)
    with Image.open(whole / "evaluation/inter-0.gif") as film:
        # An actor of silhouettes sees no masked frame, so its film has no such panel.
        assert film.width == (3 if algo == "april" else 1) * 196 - 4


@pytest.mark.slow
def test_stacked_seeds_train_in_bfloat16_with_random_shifts(tmp_path):
    flags = "--steps 72 --seeds 2 --seed-batching vmap --precision bfloat16 --random-shift 2"
    train(tmp_path, *flags.split(), algo="no-share")
    first, second = sorted(tmp_path.glob("navworld/no-share-small-shift/seed-*"))
    assert (
        0 < curves(first)[-1]["pixel/loss/attention"] != curves(second)[-1]["pixel/loss/attention"]
    )
    weights, _ = read_policy(first / "policy.safetensors")
    assert {array.dtype.name for array in weights.values()} == {"float32"}
