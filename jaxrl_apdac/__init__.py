"""Attention-based generalisation in reinforcement learning.

The names in `__all__`, the module `jaxrl_apdac.environments` and the commands' flags are the public
interface, which later releases keep. Every other submodule is private.
"""

from jaxrl_apdac import losses, methods, parts, rendering
from jaxrl_apdac.agents.april import april
from jaxrl_apdac.agents.april_ddqn import april_ddqn, ddqn
from jaxrl_apdac.agents.daac import DAACConfig, daac
from jaxrl_apdac.agents.ddpg import AprilConfig
from jaxrl_apdac.agents.double_q import DDQNConfig
from jaxrl_apdac.agents.idaac import IDAACConfig, idaac
from jaxrl_apdac.agents.level_replay import prioritized_levels
from jaxrl_apdac.agents.on_policy import Epochs, Learner
from jaxrl_apdac.agents.ppg import PPGConfig, ppg
from jaxrl_apdac.agents.ppo import PPOConfig, ppo
from jaxrl_apdac.base.interface import (
    Agent,
    EnvSpec,
    InputError,
    LevelChooser,
    Phase,
    Prediction,
    Rollout,
    Stages,
    TimeStep,
    Transition,
)
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.launch.library import evaluate, train
from jaxrl_apdac.networks.control import (
    AprilNetworks,
    Critic,
    PixelActor,
    PixelAttention,
    StateActor,
    StateAttention,
)
from jaxrl_apdac.networks.dueling import DuelingNetwork
from jaxrl_apdac.networks.from_nnx import from_nnx
from jaxrl_apdac.networks.impala import ActorCritic, ImpalaStage, ResidualBlock
from jaxrl_apdac.networks.layers import Memory
from jaxrl_apdac.ops.replay import Replay
from jaxrl_apdac.policies.policy import Policy, load_policy

__all__ = [
    "ActorCritic",
    "Agent",
    "AprilConfig",
    "AprilNetworks",
    "Critic",
    "DAACConfig",
    "DDQNConfig",
    "DuelingNetwork",
    "EnvSpec",
    "Epochs",
    "IDAACConfig",
    "ImpalaStage",
    "InputError",
    "Learner",
    "LevelChooser",
    "Memory",
    "Method",
    "PPGConfig",
    "PPOConfig",
    "Phase",
    "PixelActor",
    "PixelAttention",
    "Policy",
    "Prediction",
    "Replay",
    "ResidualBlock",
    "Rollout",
    "Stages",
    "StateActor",
    "StateAttention",
    "TimeStep",
    "Transition",
    "april",
    "april_ddqn",
    "daac",
    "ddqn",
    "evaluate",
    "from_nnx",
    "idaac",
    "load_policy",
    "losses",
    "methods",
    "parts",
    "ppg",
    "ppo",
    "prioritized_levels",
    "rendering",
    "train",
]
