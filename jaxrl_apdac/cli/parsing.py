"""Flags from dataclasses, the same way for every command."""

import re
from collections.abc import Sequence
from decimal import Decimal

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_REGISTRY = ConstructorRegistry()


def parse[T](flags: type[T], command: str, argv: Sequence[str]) -> T:
    """Read flat `--flags` into a dataclass, whose docstrings are the help."""
    with _REGISTRY:
        return tyro.cli(
            flags,
            prog=f"jaxrl-apdac {command}",
            args=argv,
            config=(tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff),
        )


def parse_count(text: str) -> int:
    match = re.fullmatch(r"(-?\d[\d_]*\.?\d*(?:e\+?\d\d?)?)([kmb]?)", text.strip().lower())
    if not match or (count := Decimal(match[1]) * _SUFFIXES[match[2]]) != int(count):
        raise ValueError(f"{text!r} is not a whole number such as 64, 25M, 500k or 25e6")
    return int(count)


@_REGISTRY.primitive_rule
def _count_rule(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[int] | None:
    if info.type is not int:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT",
        instance_from_str=lambda words: parse_count(words[0]),
        is_instance=lambda value: isinstance(value, int),
        str_from_instance=lambda value: [str(value)],
    )
