"""How a setting is declared: as one field of a frozen dataclass.

The field's annotation gives its type and range, its value the default, and the docstring below it
the help. Flags, sweep keys and the settings in `run.json` are all read from these fields.
"""

import inspect
import math
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple

import jax

from jaxrl_apdac.interface import InputError

type Value = bool | int | float | str | Path | None
"""The values that a flag can hold."""
type Values = Mapping[str, Value]

LARGEST_COUNT = 2**31 - 1
"""Arrays are sized and indexed with 32 bits."""


class SettingError(InputError):
    """One setting has a bad value. A command prints the setting's name as a flag."""

    def __init__(self, name: str, complaint: str) -> None:
        super().__init__(name, complaint)
        self.name, self.complaint = name, complaint

    def __str__(self) -> str:
        return f"{self.name} {self.complaint}"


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
