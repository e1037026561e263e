import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, TypeAliasType, get_origin

import pytest

PUBLIC = {
    "jaxrl_apdac": """ActorCritic Agent AprilConfig AprilNetworks Critic DAACConfig DDQNConfig
        DuelingNetwork EnvSpec IDAACConfig InputError Method PPOConfig PixelActor PixelAttention
        Policy Prediction Replay Rollout StateActor StateAttention TimeStep Transition april
        april_ddqn daac ddqn evaluate idaac load_policy losses methods ppo rendering train
        Epochs ImpalaStage Learner LevelChooser Memory PPGConfig Phase ResidualBlock Stages
        from_nnx parts ppg prioritized_levels""",
    "jaxrl_apdac.losses": """alignment_loss attention_target clipped_policy_loss
        clipped_value_loss critic_loss double_q_target entropy generalized_advantages
        log_probability mask_loss object_weights policy_loss ppo_loss""",
    "jaxrl_apdac.methods": "ATARI CONTROL PROCGEN apdac april",
    "jaxrl_apdac.parts": """OnPolicyConfig OnPolicyState RewardScale SettingError Work advantages
        random_shift rows_of shuffled_minibatches""",
    "jaxrl_apdac.rendering": "Camera Geoms Look Material Shape Texture look_at render",
    "jaxrl_apdac.environments": "Batch Task atari control gymnasium_task mujoco_task procgen",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names_are_kept_and_documented(name):
    module, page = import_module(name), (Path(__file__).parents[1] / "docs/api.md").read_text()
    assert set(module.__all__) == set(PUBLIC[name].split())
    for own in module.__all__:
        assert getattr(module, own)
        assert re.search(rf"`(\w+\.)*{own}\b", page), own


@pytest.mark.parametrize("name", ["ppg", "level_replay", "drac"])
def test_the_baselines_import_only_public_names_and_aliases_of_types(name):
    public = [getattr(import_module(m), x) for m, names in PUBLIC.items() for x in names.split()]
    baseline = import_module(f"jaxrl_apdac.agents.{name}")
    imported = [
        getattr(baseline, alias.name)
        for node in ast.walk(ast.parse(Path(baseline.__file__).read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxrl_apdac")
        for alias in node.names
    ]
    used = [x for x in imported if type(x) is not TypeAliasType and get_origin(x) is not Annotated]
    assert used
    assert not [x for x in used if x not in public]


def test_the_documented_scene_shows_a_ball_in_the_middle():
    page, names = (Path(__file__).parents[1] / "docs/environments.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["image"].shape == (64, 64, 3)
    assert (names["labels"][32, 32], names["labels"][0, 0]) == (1, 0)


def test_importing_the_package_and_loading_a_policy_loads_no_simulator_and_sets_nothing():
    program = """
import os, sys, jax
before = dict(os.environ), dict(jax.config.values)
import jaxrl_apdac
for file in sys.argv[1:]:
    jaxrl_apdac.load_policy(file)
assert not {"envpool", "mujoco", "matplotlib", "gymnasium"} & set(sys.modules)
assert dict(os.environ) == before[0] and jax.config.values.items() >= before[1].items()
"""
    policies = list(Path(__file__).parent.glob("data/format-1/**/policy.safetensors"))
    assert len(policies) == 3
    subprocess.run([sys.executable, "-c", program, *policies], check=True)


@pytest.mark.slow
def test_the_api_pages_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[1] / "docs/api.md").read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    assert names["run"] == Path("runs/bigfish/apdac")
