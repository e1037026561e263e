"""Values from a file or a program, as the types of their flags."""

import numbers
import typing
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal

from jaxrl_apdac.checks import choose, parse_count, parse_path
from jaxrl_apdac.interface import InputError

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
}
_ALSO: dict[type, Any] = {int: numbers.Integral, float: numbers.Real, Path: str | PathLike}


def convert(name: str, value: object, kind: Any) -> object:
    if isinstance(kind, UnionType):
        if value is None:
            return None
        (kind,) = set(typing.get_args(kind)) - {NoneType}
    if typing.get_origin(kind) is Literal:
        return choose(name, str(value), typing.get_args(kind))
    if isinstance(value, bool) == (kind is bool):
        if kind is int and isinstance(value, str | float):
            try:
                return parse_count(str(value))
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        if isinstance(value, _ALSO.get(kind, kind)):
            return parse_path(kind(value)) if kind is Path else kind(value)
    raise InputError(f"{name} must be {_KINDS[kind]}, got {value!r}")
