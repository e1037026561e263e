"""Turning values from a command line, a sweep file or a program into the types of settings."""

import numbers
import typing
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from jaxrl_apdac.checks import choose, parse_count, parse_path
from jaxrl_apdac.config import Setting, SettingError, Value
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.limits import MOST_DIGITS

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
}
_ACCEPTED: dict[type, Any] = {int: numbers.Integral, float: numbers.Real, Path: str | PathLike}


def convert_all(given: Mapping[str, object], known: Mapping[str, Setting]) -> dict[str, Value]:
    """Names may be spelled with dashes. A value of None counts as not given."""
    names = [choose("setting", name, known) for name in given]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{repeated[0]} is given twice")
    pairs = zip(names, given.values(), strict=True)
    return {name: convert(known[name], value) for name, value in pairs if value is not None}


def convert(setting: Setting, value: object) -> Value:
    name, kind = setting.name, setting.kind
    if isinstance(value, int) and abs(value) >= 10**MOST_DIGITS:
        raise SettingError(name, f"has at most {MOST_DIGITS} digits")
    if typing.get_origin(kind) is Literal:
        words = {str(word): word for word in typing.get_args(kind)}
        chosen: Value = words[choose(name, str(value), words)]
        return chosen
    if isinstance(value, bool) == (kind is bool):
        if kind is int and isinstance(value, str | float):
            try:
                return parse_count(str(value))
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        if isinstance(value, _ACCEPTED.get(kind, kind)):
            return parse_path(kind(value)) if kind is Path else kind(value)
    raise SettingError(name, f"must be {_KINDS[kind]}, got {value!r}")


def read_word(setting: Setting, word: str) -> Value:
    """Convert a word from the command line. The word `None` stands for the default."""
    value: object = word
    if setting.kind is bool:
        value = {"true": True, "false": False}.get(word.lower(), word)
    elif setting.kind is float:
        with suppress(ValueError):
            value = float(word)
    return None if word == "None" else convert(setting, value)
