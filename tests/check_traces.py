# /// script
# requires-python = "==3.10.*"
# dependencies = ["procgen==0.10.7", "numpy<2"]
# ///
"""Checks `data/procgen_traces.json` against the original Procgen.

    uv run tests/check_traces.py [FILE]

The tests hold our environments to the same file, with the same `check_game`.
"""

import json
import sys
from pathlib import Path

import numpy as np


def action_at(trace, t):
    x = ((t // trace["hold"] + 1) * 2654435761 + trace["salt"] * 40503) % 2**32
    x = ((x ^ (x >> 16)) * 73244475) % 2**32
    return trace["action_table"][(x ^ (x >> 16)) % len(trace["action_table"])]


def check_game(trace, first_frame, step):
    """`step` maps an action to (frame, reward, whether the episode ended)."""
    actions = [action_at(trace, t) for t in range(trace["steps"])]
    assert actions[: len(trace["first_actions"])] == trace["first_actions"]
    frames, rewards, ends = map(np.array, zip(*map(step, actions), strict=True))

    expected = np.zeros(trace["steps"])
    for t, reward in trace["rewards"]:
        expected[t] = reward
    np.testing.assert_allclose(rewards, expected, rtol=0, atol=1e-5)
    assert np.flatnonzero(ends).tolist() == trace["episode_ends"]
    assert (frames[ends] == first_frame).all() == trace["reset_frame_equals_first_frame"]
    for name, frame in (("initial", first_frame), ("after_step_9", frames[9])):
        means = frame.reshape(4, 16, 4, 16, 3).mean((1, 3)).round().ravel()
        assert np.abs(means - trace["block_means"][name]).mean() <= 4


def check_level_stream(stream, first_levels, step):
    """`step` maps actions to (the levels now being played, which episodes ended)."""
    played, random = [[level] for level in first_levels], np.random.default_rng(0)
    wanted = len(stream["levels"][0])
    while min(map(len, played)) < wanted:
        levels, ends = step(random.integers(15, size=len(played), dtype=np.int32))
        for index in np.flatnonzero(ends):
            played[index].append(levels[index])
    assert [levels[:wanted] for levels in played] == stream["levels"]


def main(path):
    from procgen import ProcgenGym3Env

    traces, easy = json.loads(path.read_text()), {"distribution_mode": "easy"}
    for game, trace in traces["games"].items():
        env = ProcgenGym3Env(1, game, num_levels=1, start_level=trace["level"], **easy)

        def step(action, env=env):
            env.act(np.array([action]))
            reward, obs, first = env.observe()
            return obs["rgb"][0].copy(), reward[0], first[0]

        check_game(trace, env.observe()[1]["rgb"][0].copy(), step)
        print(f"{game} matches")

    stream = traces["level_stream"]
    levels = {name: stream[name] for name in ("num_levels", "start_level")}
    env = ProcgenGym3Env(
        stream["num_envs"], stream["game"], rand_seed=stream["seed"], **levels, **easy
    )

    def step_all(actions):
        env.act(actions)
        ends = env.observe()[2]
        return [info["level_seed"] for info in env.get_info()], ends

    check_level_stream(stream, [info["level_seed"] for info in env.get_info()], step_all)
    print("the level stream matches")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "data/procgen_traces.json")
