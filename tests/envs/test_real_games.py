"""Training on other people's games. A test skips without its package.

They run in processes of their own, so that nothing is imported beforehand and a hang is a failure.
"""

import importlib.util
import os
import signal
import time

import psutil
import pytest

from jaxrl_apdac.envs.custom.gym_batch import GymGame
from jaxrl_apdac.runs.records import read_run, read_scores

FLAGS = (
    *("--algo=ppo", "--epochs=1", "--width=0.25", "--embedding=16", "--num-envs=2"),
    *("--rollout-steps=8", "--minibatches=1", "--eval-episodes=1", "--curve-episodes=1"),
)
PATIENCE = 900


def needs(package):
    return pytest.mark.skipif(importlib.util.find_spec(package) is None, reason=f"needs {package}")


@pytest.mark.slow
def test_an_environment_may_fork_while_the_weights_are_drawn(spawn, tmp_path):
    flags = (*FLAGS, "--embedding=512", "--steps=16", "--out", tmp_path)
    process = spawn("apdac", "--env=tests.envs.forking:Forking-v0", *flags)
    said = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0, said


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "frame"),
    [
        pytest.param("VizdoomBasic-v1", [240, 320, 3], marks=needs("vizdoom")),
        pytest.param("MiniGrid-Empty-5x5-v0", [7, 7, 3], marks=needs("minigrid")),
        pytest.param("ALE/Breakout-v5", [210, 160, 3], marks=needs("ale_py")),
    ],
)
def test_a_stock_id_trains_and_resumes(spawn, tmp_path, env, frame):
    for steps in (32, 48):
        process = spawn("apdac", "--env", env, "--steps", steps, *FLAGS, cwd=tmp_path)
        said = process.communicate(timeout=PATIENCE)[0]
        assert process.returncode == 0, said
    (seed,) = tmp_path.glob("runs/*/ppo/seed-000")
    assert "Resuming from step 32" in said
    assert read_scores(seed)["step"] == 48
    assert read_run(seed)["network"]["frame_shape"] == frame
    assert read_run(seed)["settings"]["gymnasium_id"] == env


@pytest.mark.long
@needs("vizdoom")
@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["alone", "with its games"])
def test_vizdoom_saves_when_told_to_stop_and_leaves_no_process(spawn, tmp_path, send):
    flags = ("--env=VizdoomBasic-v1", "--steps=1M", "--eval-every=1M", *FLAGS)
    process = spawn("apdac", *flags, cwd=tmp_path, start_new_session=True)
    deadline = time.monotonic() + PATIENCE
    while not any(rows.stat().st_size for rows in tmp_path.glob("runs/**/metrics.jsonl")):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.2)
    games = psutil.Process(process.pid).children(recursive=True)
    send(process.pid, signal.SIGTERM)
    said = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 128 + signal.SIGTERM, said
    assert list(tmp_path.glob("runs/**/policy.safetensors"))
    assert len(games) == 2
    assert not psutil.wait_procs(games, timeout=30)[1]


@pytest.mark.long
@needs("ale_py")
def test_an_atari_game_outlasts_ten_thousand_steps():
    batch = GymGame("BreakoutNoFrameskip-v4").make([0])
    batch.reset()
    # Without FIRE the ball is never served.
    assert not any(batch.step([0]).truncated[0] for _ in range(10_001))
