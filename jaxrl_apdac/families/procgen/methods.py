"""The methods of the PPO family, one row each."""

from dataclasses import replace

from jaxrl_apdac.agents.on_policy.daac import DAACConfig, daac
from jaxrl_apdac.agents.on_policy.idaac import IDAACConfig, idaac
from jaxrl_apdac.agents.on_policy.ppo import PPOConfig, ppo
from jaxrl_apdac.config import Values
from jaxrl_apdac.method import BLUE, GREEN, ORANGE, PINK, VERMILION, Method, Style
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

METHODS = {method.name: method for method in (_PPO, _DAAC, _IDAAC, _PDAC, _APDAC)}
