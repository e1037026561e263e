"""Every built-in method, one row each."""

from dataclasses import dataclass, replace

from jaxrl_apdac.agents.april import april
from jaxrl_apdac.agents.april_ddqn import april_ddqn, ddqn
from jaxrl_apdac.agents.daac import DAACConfig, daac
from jaxrl_apdac.agents.ddpg import AprilConfig
from jaxrl_apdac.agents.double_q import DDQNConfig
from jaxrl_apdac.agents.idaac import IDAACConfig, idaac
from jaxrl_apdac.agents.pair import Teaching
from jaxrl_apdac.agents.ppg import PPGConfig, ppg
from jaxrl_apdac.agents.ppo import PPOConfig, ppo
from jaxrl_apdac.base.config import Values
from jaxrl_apdac.base.method import BLUE, GREEN, GREY, ORANGE, PINK, SKY, VERMILION, Method, Style
from jaxrl_apdac.networks.impala import ActorCritic

# From github.com/rraileanu/idaac. The other ten games use the configs' defaults.
_TUNED = ("value_epochs", "value_every", "advantage_coef", "order_coef", "classifier_hidden")
_TUNED_VALUES = {
    "bigfish": (9, 32, 0.05, 0.01, 4),
    "chaser": (1, 1, 0.15, 0.001, 0),
    "climber": (9, 1, 0.05, 0.001, 64),
    "dodgeball": (9, 32, 0.25, 0.001, 64),
    "miner": (9, 32, 0.25, 0.1, 64),
    "plunder": (1, 8, 0.3, 0.1, 0),
}
_PER_GAME: dict[str, Values] = {
    game: dict(zip(_TUNED, values, strict=True)) for game, values in _TUNED_VALUES.items()
}


def _without_attention(config: object, standard: ActorCritic) -> ActorCritic:
    return standard.clone(attention=False)


_APDAC = Method(
    name="apdac", label="APDAC", style=Style(VERMILION, "o"), config=PPOConfig, agent=ppo
)
_PDAC = replace(
    _APDAC, name="pdac", label="PDAC", style=Style(PINK, "D"), network=_without_attention
)
_PPO = replace(
    _PDAC,
    name="ppo",
    label="PPO",
    style=Style(BLUE, "s"),
    defaults={"epochs": 3, "shared_stages": 3},
)
_DAAC = Method(
    name="daac",
    label="DAAC",
    style=Style(ORANGE, "v"),
    config=DAACConfig,
    agent=daac,
    network=_without_attention,
    defaults={"shared_stages": 0},
    per_game=_PER_GAME,
)
_IDAAC = replace(
    _DAAC, name="idaac", label="IDAAC", style=Style(GREEN, "^"), config=IDAACConfig, agent=idaac
)
_PPG = Method(
    name="ppg",
    label="PPG",
    style=Style(SKY, "P"),
    config=PPGConfig,
    agent=ppg,
    network=_without_attention,
    defaults={"shared_stages": 0},
    omits=("memory",),
    kept_rollouts=lambda config: config.auxiliary_every,
)

PROCGEN_METHODS = {row.name: row for row in (_PPO, _PPG, _DAAC, _IDAAC, _PDAC, _APDAC)}


@dataclass(frozen=True, kw_only=True, eq=False)
class AprilMethod(Method):
    agents: tuple[str, ...] = ("state", "pixel")
    """Which of the two agents take part."""
    teacher: Teaching = "attention"
    shares_replay: bool = True
    """Whether each agent also learns from what the other has played."""


def ablations(
    april: AprilMethod, *untaught: str, aligning: tuple[str, ...] = ()
) -> list[AprilMethod]:
    """The paper's three.

    `untaught` names the settings that need the state agent as teacher, and `aligning` those that
    need a target for the mask of any kind.
    """
    return [
        replace(
            april,
            name="no-sup",
            label="No-sup",
            style=Style(ORANGE, "v"),
            teacher=None,
            omits=(*untaught, *aligning),
        ),
        replace(
            april, name="no-share", label="No-share", style=Style(GREEN, "^"), shares_replay=False
        ),
        replace(
            april,
            name="no-back",
            label="No-back",
            style=Style(PINK, "D"),
            teacher="foreground",
            omits=untaught,
        ),
    ]


# The settings that belong to each part of APRiL. A method that lacks the part omits them.
_STATE_AGENT = (
    *("state_hidden", "state_learning_rate", "state_saturation_coef"),
    *("scale_attention", "entropy_coef", "entropy_delay"),
)
_PIXEL_AGENT = (
    *("image_size", "object_radius", "centre_images", "random_shift", "clutter", "blur"),
    *("actor_layers", "actor_hidden", "actor_learning_rate", "saturation_coef"),
)
_PIXEL_ATTENTION = (
    *("attention_layers", "local_norm", "attention_learning_rate", "attention_value_coef"),
    *("rescale_target", "saturate_target", "known_objects", "background_weight"),
    *("mask_channel", "silhouettes", "attention_optimizer"),
)

_APRIL = AprilMethod(
    name="april", label="APRiL", style=Style(VERMILION, "o"), config=AprilConfig, agent=april
)
_BASELINE = replace(
    _APRIL,
    name="baseline",
    label="Baseline",
    style=Style(BLUE, "s"),
    agents=("pixel",),
    omits=(*_STATE_AGENT, *_PIXEL_ATTENTION, "imitation_batch"),
)
_STATE = replace(
    _APRIL,
    name="state",
    label="State",
    style=Style(GREY, "d"),
    agents=("state",),
    omits=(*_PIXEL_AGENT, *_PIXEL_ATTENTION, "imitation_batch"),
)

_ABLATIONS = ablations(
    _APRIL, "rescale_target", "saturate_target", "known_objects", aligning=("background_weight",)
)

CONTROL_METHODS = {row.name: row for row in (_BASELINE, *_ABLATIONS, _APRIL, _STATE)}


_ATARI_ATTENTION = (
    "attention_layers",
    "local_norm",
    "mask_channel",
    "attention_learning_rate",
    "attention_value_coef",
)

_ATARI_APRIL = AprilMethod(
    name="april", label="APRiL", style=Style(VERMILION, "o"), config=DDQNConfig, agent=april_ddqn
)
_ATTENTION_ONLY = AprilMethod(
    name="attention-only",
    label="Attention-only",
    style=Style(GREY, "d"),
    config=DDQNConfig,
    agent=ddqn,
    agents=("pixel",),
    omits=("sparsity_coef", "sprite_coef", "imitation_batch"),
)
_ATARI_BASELINE = replace(
    _ATTENTION_ONLY,
    name="baseline",
    label="Baseline",
    style=Style(BLUE, "s"),
    omits=(*_ATTENTION_ONLY.omits, *_ATARI_ATTENTION),
)

ATARI_METHODS = {
    row.name: row
    for row in (_ATARI_BASELINE, _ATTENTION_ONLY, *ablations(_ATARI_APRIL), _ATARI_APRIL)
}
