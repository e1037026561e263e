"""The built-in methods, from which you derive your own. This module is public."""

from collections.abc import Mapping
from types import MappingProxyType

from jaxrl_apdac.base.method import Method
from jaxrl_apdac.families.methods import ATARI_METHODS, CONTROL_METHODS, PROCGEN_METHODS

PROCGEN: Mapping[str, Method] = MappingProxyType(PROCGEN_METHODS)
"""The PPO family, which also trains on Gymnasium environments, by the names that `--algo` takes."""
CONTROL: Mapping[str, Method] = MappingProxyType(CONTROL_METHODS)
"""APRiL, its ablations and its baselines on control tasks."""
ATARI: Mapping[str, Method] = MappingProxyType(ATARI_METHODS)
"""APRiL, its ablations and its baselines on Atari."""

apdac = PROCGEN["apdac"]
april = CONTROL["april"]

__all__ = ["ATARI", "CONTROL", "PROCGEN", "apdac", "april"]
