"""Checks of what users pass, with messages that name the setting."""

import difflib
import math
import re
from collections.abc import Iterable

from jaxrl_apdac.interface import InputError


def choose[Name: str](kind: str, given: str, names: Iterable[Name]) -> Name:
    """The name meant by `given`, whatever its letter case, `-` and `_`."""
    by_spelling = {plain_name(name): name for name in names}
    if plain_name(given) in by_spelling:
        return by_spelling[plain_name(given)]
    closest = difflib.get_close_matches(plain_name(given), by_spelling, n=1)
    hint = f" Did you mean {by_spelling[closest[0]]!r}?" if closest else ""
    raise InputError(
        f"unknown {kind} {given!r}.{hint} Choose from {', '.join(by_spelling.values())}."
    )


def check_range(
    config: object, names: str, low: float, high: float = math.inf, *, above: bool = False
) -> None:
    """Each field in the space-separated `names` is None, or finite and within the bounds."""
    for name in names.split():
        value = getattr(config, name)
        if value is None:
            continue
        if not low <= value <= high or value == math.inf or (above and value == low):
            lower = f"above {low}" if above else f"at least {low}"
            upper = f" and at most {high}" if high < math.inf else ""
            raise InputError(f"{flag(name)} must be {lower}{upper}, got {value}")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def plain_name(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.casefold())
