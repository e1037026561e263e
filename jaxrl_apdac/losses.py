"""Losses, targets and attention targets, as functions of arrays. This module is public."""

from jaxrl_apdac.agents.on_policy import policy_loss
from jaxrl_apdac.agents.ppo import ppo_loss
from jaxrl_apdac.ops.attention import alignment_loss, attention_target, mask_loss, object_weights
from jaxrl_apdac.ops.losses import (
    clipped_policy_loss,
    clipped_value_loss,
    critic_loss,
    double_q_target,
    entropy,
    log_probability,
)
from jaxrl_apdac.ops.returns import generalized_advantages

__all__ = [
    "alignment_loss",
    "attention_target",
    "clipped_policy_loss",
    "clipped_value_loss",
    "critic_loss",
    "double_q_target",
    "entropy",
    "generalized_advantages",
    "log_probability",
    "mask_loss",
    "object_weights",
    "policy_loss",
    "ppo_loss",
]
