"""The row of a method that APRiL's two families share."""

from dataclasses import dataclass, replace

from jaxrl_apdac.agents.off_policy.pair import Teaching
from jaxrl_apdac.method import GREEN, ORANGE, PINK, Method, Style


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
