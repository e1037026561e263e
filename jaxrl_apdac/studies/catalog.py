"""The training commands: their flags, and the way from their values to a study."""

import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple

from jaxrl_apdac.checks import choose, parse_count
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.studies.april import april_study
from jaxrl_apdac.studies.april_settings import AprilSettings
from jaxrl_apdac.studies.procgen import procgen_study
from jaxrl_apdac.studies.procgen_settings import ProcgenSettings
from jaxrl_apdac.studies.study import RunOptions, Settings, Study
from jaxrl_apdac.training.tuning import Tuning

_CURVE_STEPS = 1000  # per seed and set, which keeps the curves a small share of a run
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
}


@dataclass(frozen=True, kw_only=True)
class AprilOptions(RunOptions):
    """These may change when a run resumes."""

    steps: int | None = None
    """Per seed, such as 500k, rounded down to whole iterations. Default: the preset's."""
    name: str | None = None
    """Default: the algorithm, with any other preset, and "shift" under --random-shift."""
    curve_episodes: int | None = None  # type: ignore[assignment]  # settled in `april_run`
    """Scenes per seed and set at each point of the curves. Default: 50, and 5 for walker."""
    fresh_games: bool = False
    """On resuming, begin new episodes instead of finishing the old."""


class Run(NamedTuple):
    """Checked flags. Making one is quick, and touches no device."""

    options: RunOptions
    settings: Settings
    study: Callable[[Tuning], Study]


def apdac_run(options: RunOptions, flags: ProcgenSettings) -> Run:
    settings = flags.resolve()
    return Run(options, settings, partial(procgen_study, settings, options))


def april_run(options: AprilOptions, flags: AprilSettings) -> Run:
    settings = flags.resolve()
    episodes = options.curve_episodes or max(_CURVE_STEPS // settings.task.time_limit, 5)
    options = replace(options, curve_episodes=episodes)
    return Run(options, settings, partial(april_study, settings, options))


class Command(NamedTuple):
    options: type[RunOptions]
    learning: type[Any]
    run: Callable[[Any, Any], Run]


COMMANDS = {
    "apdac": Command(RunOptions, ProcgenSettings, apdac_run),
    "april": Command(AprilOptions, AprilSettings, april_run),
}


def checked_values(command: str, values: Mapping[str, object]) -> dict[str, Any]:
    """Values that no parser has seen, as their flags' types. Names may be spelled with dashes."""
    types = _flag_types(command)
    names = [choose(f"{command} setting", given, types) for given in values]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{repeated[0]} is given twice")
    pairs = zip(names, values.values(), strict=True)
    return {name: _convert(name, value, types[name]) for name, value in pairs}


def run_from(command: str, values: Mapping[str, object]) -> Run:
    """What `jaxrl-apdac COMMAND` makes of these flags."""
    options, learning, run = COMMANDS[command]
    given = checked_values(command, values)
    if "env" not in given:
        raise InputError("env is required")
    own = [
        kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})
        for kind in (options, learning)
    ]
    return run(*own)


@cache
def _flag_types(command: str) -> dict[str, Any]:
    options, learning, _ = COMMANDS[command]
    return typing.get_type_hints(options) | typing.get_type_hints(learning)


def _convert(name: str, value: object, kind: Any) -> object:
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
        if isinstance(value, {float: int | float, Path: str | Path}.get(kind, kind)):
            return kind(value)
    raise InputError(f"{name} must be {_KINDS[kind]}, got {value!r}")
