"""The built-in methods, from which you derive your own. This module is public."""

from collections.abc import Mapping
from types import MappingProxyType

from jaxrl_apdac.families.atari import methods as _atari
from jaxrl_apdac.families.control import methods as _control
from jaxrl_apdac.families.procgen import methods as _procgen
from jaxrl_apdac.method import Method

PROCGEN: Mapping[str, Method] = MappingProxyType(_procgen.METHODS)
"""The PPO family, which also trains on Gymnasium environments, by the names that `--algo` takes."""
CONTROL: Mapping[str, Method] = MappingProxyType(_control.METHODS)
"""APRiL, its ablations and its baselines on control tasks."""
ATARI: Mapping[str, Method] = MappingProxyType(_atari.METHODS)
"""APRiL, its ablations and its baselines on Atari."""

apdac = PROCGEN["apdac"]
april = CONTROL["april"]

__all__ = ["ATARI", "CONTROL", "PROCGEN", "apdac", "april"]
