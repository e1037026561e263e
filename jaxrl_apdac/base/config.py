"""How a setting is declared: as one field of a frozen dataclass.

The field's annotation gives its type and range, its value the default, and the docstring below it
the help. Flags, sweep keys and the settings in `run.json` are all read from these fields.
"""

import inspect
import math
import numbers
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple

import jax

from jaxrl_apdac.base.checks import choose, parse_count
from jaxrl_apdac.base.interface import InputError, SettingError
from jaxrl_apdac.base.limits import LARGEST_COUNT, MOST_DIGITS
from jaxrl_apdac.base.paths import parse_path

type Value = bool | int | float | str | Path | None
"""The values that a flag can hold."""
type Values = Mapping[str, Value]
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
}
_ACCEPTED: dict[type, Any] = {int: numbers.Integral, float: numbers.Real, Path: str | PathLike}


@dataclass(frozen=True)
class Range:
    """The finite numbers from `low` to `high`. With `above`, `low` itself is excluded."""

    low: float
    high: float = math.inf
    above: bool = False

    def check(self, name: str, value: Any) -> None:
        """None passes, and so does a value that JAX is tracing, as in a sweep under `vmap`."""
        if value is None or isinstance(value, jax.core.Tracer):
            return
        inside = self.low <= value <= self.high and value != math.inf
        if not inside or (self.above and value == self.low):
            lower = f"above {self.low}" if self.above else f"at least {self.low}"
            upper = f" and at most {self.high}" if self.high < math.inf else ""
            raise SettingError(name, f"must be {lower}{upper}, got {value}")


Count = Annotated[int, Range(1)]
CountFromZero = Annotated[int, Range(0, LARGEST_COUNT)]
Fraction = Annotated[float, Range(0, 1)]
NonNegative = Annotated[float, Range(0)]
Positive = Annotated[float, Range(0, above=True)]


class Setting(NamedTuple):
    """One field of a config that a flag can set."""

    name: str
    kind: Any
    """One of bool, int, float, str and Path, or a `Literal` of words."""
    optional: bool
    """Whether the setting may be None."""
    range: Range | None
    default: Any


_SETTINGS: dict[type, dict[str, Setting]] = {}


@dataclass(frozen=True, kw_only=True)
class Config:
    """A group of settings, which checks the ranges that its fields declare."""

    def __post_init__(self) -> None:
        for name, setting in settings_of(self.__class__).items():
            if setting.range:
                setting.range.check(name, getattr(self, name))


def settings_of(config: type[Any]) -> dict[str, Setting]:
    """Return the fields of a dataclass whose types a flag can hold.

    A subclass that repeats a field only to change its default keeps the field's range.
    """
    if config not in _SETTINGS:
        types: dict[str, tuple[Any, bool, Range | None]] = {}
        for base in reversed(config.__mro__):
            for name, annotation in inspect.get_annotations(base).items():
                kind, optional, limits = _unwrap(_evaluated(annotation, base))
                types[name] = kind, optional, limits or types.get(name, (None, None, None))[2]
        _SETTINGS[config] = {
            field.name: Setting(field.name, *types[field.name], field.default)
            for field in fields(config)
            if types[field.name][0] in (bool, int, float, str, Path)
            or typing.get_origin(types[field.name][0]) is Literal
        }
    return _SETTINGS[config]


def config_from[Section](config: type[Section], values: Values) -> Section:
    """Make a config from those of the values that it declares, with defaults for the rest."""
    return config(**{name: values[name] for name in settings_of(config) if name in values})


def _evaluated(annotation: Any, owner: type) -> Any:
    """Evaluate an annotation that is text, unless it names something that was not imported."""
    if isinstance(annotation, str):
        with suppress(NameError):
            return eval(annotation, vars(inspect.getmodule(owner) or typing))
    return annotation


def _unwrap(annotation: Any) -> tuple[Any, bool, Range | None]:
    """Split an annotation into its plain type, whether None is allowed too, and any range."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
        kind, _, found = _unwrap(next(each for each in arguments if each is not NoneType))
        return kind, True, found
    if origin is Annotated:
        kind, optional, found = _unwrap(arguments[0])
        return kind, optional, next((x for x in arguments[1:] if isinstance(x, Range)), found)
    return annotation, False, None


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
