"""Flags from dataclasses, the same way for every command."""

from collections.abc import Sequence

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from jaxrl_apdac.checks import parse_count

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
