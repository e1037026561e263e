"""Formatting numbers and lists for use in a sentence."""

import json
from collections.abc import Iterable


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def short(steps: float) -> str:
    """Format a number with three significant digits and a suffix, as in `25M` or `16.4k`."""
    rounded = float(f"{steps:.3g}")
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"


def span(numbers: Iterable[int]) -> str:
    """Format the range of some numbers, as in `3 to 5`, or as `3` if they are all equal."""
    values = sorted(set(numbers))
    return f"{values[0]:,}" if len(values) == 1 else f"{values[0]:,} to {values[-1]:,}"


def literal(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def distinct(values: Iterable[object]) -> str:
    """List each different value once, in order of appearance."""
    return ", ".join(dict.fromkeys(map(literal, values)))


def printable(text: str) -> str:
    """Replace control characters and undecodable bytes, which folder names may hold, by `?`."""
    return "".join(char if char.isprintable() else "?" for char in text)
