"""The training commands: their flags, and the way from their values to a study."""

import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple

from jaxrl_apdac.checks import choose, flag, parse_count, plain_name
from jaxrl_apdac.envs.atari import bare_name, games
from jaxrl_apdac.envs.control import TASKS
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.studies.april import april_study
from jaxrl_apdac.studies.april_settings import AprilSettings
from jaxrl_apdac.studies.atari import atari_study
from jaxrl_apdac.studies.atari_settings import AtariSettings
from jaxrl_apdac.studies.off_policy_settings import OffPolicySettings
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
    """Default: the algorithm, with any other preset or background, and any "shift"."""
    eval_episodes: int | None = None  # type: ignore[assignment]  # settled in `april_run`
    """Episodes per seed and set in the final score. Default: 100; on Atari 30, or 4 if small."""
    curve_episodes: int | None = None  # type: ignore[assignment]
    """The same at each point of the curves. Default: 50; walker 5; Atari 10, or 2 if small."""
    fresh_games: bool = False
    """On resuming, begin new episodes instead of finishing the old. Atari always does."""


@dataclass(frozen=True, kw_only=True)
class AprilFlags(AtariSettings, AprilSettings):
    """These decide what is learned, so a run resumes only with the same ones.

    None takes the preset's value; --dry-run prints them all.
    """


class Run(NamedTuple):
    """Checked flags. Making one is quick, and touches no device."""

    options: RunOptions
    settings: Settings
    study: Callable[[Tuning], Study]


def apdac_run(options: RunOptions, flags: ProcgenSettings) -> Run:
    settings = flags.resolve()
    return Run(options, settings, partial(procgen_study, settings, options))


def april_run(options: AprilOptions, flags: AprilFlags) -> Run:
    if plain_name(flags.env) in TASKS:
        control = _narrowed(flags, AprilSettings).resolve()
        options = _with_episodes(options, 100, max(_CURVE_STEPS // control.task.time_limit, 5))
        return Run(options, control, partial(april_study, control, options))
    game = choose("task or game", bare_name(flags.env), [*TASKS, *games()])
    atari = _narrowed(replace(flags, env=game), AtariSettings).resolve()
    options = _with_episodes(options, *((4, 2) if atari.preset == "small" else (30, 10)))
    return Run(options, atari, partial(atari_study, atari, options))


def _narrowed[Own: OffPolicySettings](flags: AprilFlags, kind: type[Own]) -> Own:
    given = OffPolicySettings.record(flags)
    for name in given.keys() - {field.name for field in fields(kind)}:
        raise InputError(f"{flag(name)} does not apply to --env {flags.env}")
    return kind(**given)


def _with_episodes(options: AprilOptions, final: int, curve: int) -> AprilOptions:
    final, curve = options.eval_episodes or final, options.curve_episodes or curve
    return replace(options, eval_episodes=final, curve_episodes=curve)


class Command(NamedTuple):
    options: type[RunOptions]
    learning: type[Any]
    run: Callable[[Any, Any], Run]


COMMANDS = {
    "apdac": Command(RunOptions, ProcgenSettings, apdac_run),
    "april": Command(AprilOptions, AprilFlags, april_run),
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
