"""The `network` and `optimizer` that `jaxrl_apdac.train` puts in the place of ours."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import optax

from jaxrl_apdac.agents.on_policy import OnPolicyConfig
from jaxrl_apdac.base.checks import match
from jaxrl_apdac.base.config import settings_of
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.families.ppo.settings import NetworkConfig
from jaxrl_apdac.networks.running import check_module
from jaxrl_apdac.runs.records import Departure
from jaxrl_apdac.training.settings import Settings

_REPLACED = {
    "network": tuple(settings_of(NetworkConfig)),
    "optimizer": (
        "optimizer",
        "learning_rate",
        "muon_rate",
        "soap_rate",
        "adam_b1",
        "adam_b2",
        "adam_eps",
    ),
}


def with_replacements(
    settings: Settings[Any],
    flags: Mapping[str, object],
    network: nn.Module | None,
    optimizer: optax.GradientTransformation | None,
) -> Settings[Any]:
    """The run then records each replacement in place of the settings that it makes idle."""
    if network is not None:
        check_module("network", network)
        change = {"network": lambda config, standard: network}
        settings = _replaced(settings, flags, "network", type(network).__name__, network, change)
    if optimizer is not None:
        if not isinstance(optimizer, optax.GradientTransformation):
            raise InputError(f"optimizer must be such as optax.adam(1e-3), got {optimizer!r}")
        agent = partial(settings.method.agent, optimizer=optimizer)
        settings = _replaced(settings, flags, "optimizer", "own", optimizer, {"agent": agent})
    return settings


def _replaced(
    settings: Settings[Any],
    flags: Mapping[str, object],
    part: str,
    name: str,
    own: object,
    change: Mapping[str, Any],
) -> Settings[Any]:
    if not issubclass(settings.method.config, OnPolicyConfig):
        raise InputError("train takes a network or an optimizer for the PPO family only")
    idle = _REPLACED[part]
    for given, value in flags.items():
        if value is not None and match(given, idle):
            raise InputError(f"{given} does not apply to your own {part}")
    departures = {k: x for k, x in settings.departures.items() if k not in idle}
    return replace(
        settings,
        method=replace(settings.method, **change, users_code=(*settings.method.users_code, own)),
        adopted={k: x for k, x in settings.adopted.items() if k not in idle},
        chosen=[*settings.chosen, part],
        recorded={k: x for k, x in settings.recorded.items() if k not in idle} | {part: name},
        departures=departures | {part: Departure(value=name, paper="built-in")},
    )
