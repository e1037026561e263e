"""APRiL, its ablations and its baselines on Atari, one row each."""

from dataclasses import replace

from jaxrl_apdac.agents.off_policy.april_ddqn import april_ddqn, ddqn
from jaxrl_apdac.agents.off_policy.double_q import DDQNConfig
from jaxrl_apdac.families.off_policy.methods import AprilMethod, ablations
from jaxrl_apdac.method import BLUE, GREY, VERMILION, Style

_ATTENTION = ("attention_layers", "local_norm", "attention_learning_rate", "attention_value_coef")

_APRIL = AprilMethod(
    name="april", label="APRiL", style=Style(VERMILION, "o"), config=DDQNConfig, agent=april_ddqn
)
_ATTENTION_ONLY = AprilMethod(
    name="attention-only",
    label="Attention-only",
    style=Style(GREY, "d"),
    config=DDQNConfig,
    agent=ddqn,
    agents=("pixel",),
    omits=("sparsity_coef",),
)
_BASELINE = replace(
    _ATTENTION_ONLY,
    name="baseline",
    label="Baseline",
    style=Style(BLUE, "s"),
    omits=("sparsity_coef", *_ATTENTION),
)

METHODS = {row.name: row for row in (_BASELINE, _ATTENTION_ONLY, *ablations(_APRIL), _APRIL)}
