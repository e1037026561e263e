"""A method: everything that tells one algorithm or ablation from another."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxrl_apdac.config import Values
from jaxrl_apdac.interface import Agent

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK, VERMILION = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00"
GREY = "#777777"


class Style(NamedTuple):
    """How a report draws a method's curves, in Matplotlib's terms."""

    colour: str
    marker: str


def standard_network(config: Any, standard: Any) -> Any:
    return standard


@dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    """What `--algo` chooses."""

    name: str
    """Names the folder of its runs."""
    label: str
    """Names it in a report."""
    config: type[Any]
    """The dataclass of the agent's settings. Its fields are flags."""
    agent: Callable[..., Agent[Any, Any]]
    """Makes the agent from the config and the network, as `ppo` or `april` do."""
    network: Callable[[Any, Any], Any] = standard_network
    """Makes the network from the config and from the standard network that the flags describe."""
    defaults: Values = field(default_factory=dict)
    """Values that replace the defaults of the configs and of the presets."""
    per_game: Mapping[str, Values] = field(default_factory=dict)
    """Values that replace those in turn, by the name of the environment."""
    omits: Collection[str] = ()
    """Settings that do nothing in this method. They are refused, and are not recorded."""
    style: Style | None = None
