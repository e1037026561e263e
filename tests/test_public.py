import re
import subprocess
import sys
from pathlib import Path

import jaxrl_apdac


def test_released_names_are_kept():
    assert {"Policy", "load_policy", "rendering"} <= set(jaxrl_apdac.__all__)


def test_the_documented_scene_shows_a_ball_in_the_middle():
    page, names = (Path(__file__).parents[1] / "docs/control-tasks.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["image"].shape == (64, 64, 3)
    assert (names["labels"][32, 32], names["labels"][0, 0]) == (1, 0)


def test_importing_agents_loads_no_simulator_and_sets_nothing():
    program = """
import os, sys, jax
before = dict(os.environ), dict(jax.config.values)
import jaxrl_apdac.agents.april, jaxrl_apdac.agents.idaac, jaxrl_apdac.agents.ppo
assert not {"envpool", "mujoco", "matplotlib"} & set(sys.modules)
assert dict(os.environ) == before[0] and jax.config.values.items() >= before[1].items()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
