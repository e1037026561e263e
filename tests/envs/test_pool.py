"""`Pool` calls EnvPool's C++ directly, so it is compared here with EnvPool's own `step`."""

import envpool
import numpy as np
import pytest

from jaxrl_apdac.envs.pool import Pool


@pytest.mark.parametrize(
    ("task", "entry", "options", "ending"),
    [
        ("MinerEasy-v0", "level_seed", {}, "terminated"),
        ("Breakout-v5", "lives", {"max_episode_steps": 40}, "truncated"),
    ],
)
def test_a_step_is_envpools_step_and_then_its_reset(task, entry, options, ending):
    ours = Pool(task, (entry,), 3, 1, keep_final=True, **options)
    theirs = envpool.make(task, "gymnasium", num_envs=3, num_threads=1, **options)
    np.testing.assert_array_equal(ours.reset(ours.ids).obs, theirs.reset()[0])
    endings = 0
    for actions in np.random.default_rng(0).integers(theirs.action_space.n, size=(150, 3)):
        rows = ours.step_all(actions, None)
        obs, reward, terminated, truncated, info = theirs.step(actions)
        np.testing.assert_equal(rows.final_obs, obs if truncated.any() else None)
        for env in np.flatnonzero(terminated | truncated):
            obs[[env]], first = theirs.reset(np.array([env], np.int32))
            info[entry][[env]] = first[entry]
        np.testing.assert_equal(
            rows[:5], (obs, reward, terminated, truncated, {entry: info[entry]})
        )
        endings += getattr(rows, ending).sum()
    assert endings
