"""What PPG, PLR and DrAC are made of, beside `Learner` and the losses. This module is public."""

from jaxrl_apdac.agents.on_policy import OnPolicyConfig, OnPolicyState, Work, advantages
from jaxrl_apdac.base.interface import SettingError
from jaxrl_apdac.ops.images import random_shift
from jaxrl_apdac.ops.returns import RewardScale
from jaxrl_apdac.ops.trees import rows_of, shuffled_minibatches

__all__ = [
    "OnPolicyConfig",
    "OnPolicyState",
    "RewardScale",
    "SettingError",
    "Work",
    "advantages",
    "random_shift",
    "rows_of",
    "shuffled_minibatches",
]
