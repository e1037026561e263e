"""Flags from dataclasses, the same way for every command."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from jaxrl_apdac.checks import parse_count, parse_path
from jaxrl_apdac.cli.help import dataclass_help

_REGISTRY = ConstructorRegistry()
_READERS: dict[Any, tuple[str, Callable[[str], Any]]] = {
    int: ("INT", parse_count),
    Path: ("PATH", parse_path),
}


def parse[T](flags: type[T], command: str, argv: Sequence[str]) -> T:
    """Read flat `--flags` into a dataclass, whose docstrings are the help."""
    if {"-h", "--help"} & set(argv):
        print(dataclass_help(command, flags))
        raise SystemExit(0)
    # tyro would print a value that is out of range in its own way, so it is checked afterwards.
    unchecked = type(flags.__name__, (flags,), {"__post_init__": lambda self: None})
    with _REGISTRY:
        parsed: object = tyro.cli(
            unchecked,
            description=flags.__doc__,
            prog=f"jaxrl-apdac {command}",
            args=argv,
            config=(tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff),
        )
    return flags(**vars(parsed))


@_REGISTRY.primitive_rule
def _rule(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    if not isinstance(kind := info.type, type) or kind not in _READERS:
        return None
    metavar, read = _READERS[kind]
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=metavar,
        instance_from_str=lambda words: read(words[0]),
        is_instance=lambda value: isinstance(value, kind),
        str_from_instance=lambda value: [str(value)],
    )
