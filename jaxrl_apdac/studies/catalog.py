"""The training commands: their flags, and the way from their values to a study."""

import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Any, NamedTuple

from jaxrl_apdac.checks import choose, flag, plain_name
from jaxrl_apdac.envs.atari.emulator import bare_name, games
from jaxrl_apdac.envs.control.task import Task
from jaxrl_apdac.envs.control.tasks import TASKS
from jaxrl_apdac.envs.custom.gym_game import GymGame
from jaxrl_apdac.envs.custom.gym_source import Factory
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.april import april_study
from jaxrl_apdac.studies.april_settings import AprilSettings, OwnTaskSettings
from jaxrl_apdac.studies.atari import atari_study
from jaxrl_apdac.studies.atari_settings import AtariSettings
from jaxrl_apdac.studies.conversion import convert
from jaxrl_apdac.studies.gym_settings import GymSettings
from jaxrl_apdac.studies.on_policy import OURS, Own, on_policy_study
from jaxrl_apdac.studies.on_policy_settings import OnPolicySettings
from jaxrl_apdac.studies.procgen_settings import ProcgenSettings
from jaxrl_apdac.studies.study import RunOptions, Settings, Study, flag_values
from jaxrl_apdac.training.execution import Execution

_CURVE_STEPS = 1000  # per seed and set, which keeps the curves a small share of a run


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
    save_every: int | None = None  # type: ignore[assignment]
    """Steps between checkpoints, beside one about every ten minutes. Default: 1M; Atari 10M."""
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
    study: Callable[[Execution], Study]


def apdac_run(
    options: RunOptions, flags: ProcgenSettings, factory: Factory | None = None, own: Own = OURS
) -> Run:
    settings: OnPolicySettings
    if factory is None and not is_gymnasium(flags.env):
        settings = flags.resolve()
    else:
        game = GymGame(factory) if factory else _registered(flags.env)
        ours = flag_values(ProcgenSettings(env=""))
        given = {k: v for k, v in flag_values(flags).items() if v != ours.get(k)}
        settings = _narrowed(given | {"env": game.name}, GymSettings, game=game).resolve()
    return Run(options, settings, partial(on_policy_study, settings, options, own=own))


def april_run(options: AprilOptions, flags: AprilFlags, task: Task | None = None) -> Run:
    given = flag_values(flags)
    if task or plain_name(flags.env) in TASKS:
        own: Record = {"own_task": task} if task else {}
        control = _narrowed(given, OwnTaskSettings if task else AprilSettings, **own).resolve()
        curve = max(_CURVE_STEPS // control.task.time_limit, 5)
        options = _settled(options, eval_episodes=100, curve_episodes=curve, save_every=10**6)
        return Run(options, control, partial(april_study, control, options))
    game = choose("task or game", bare_name(flags.env), [*TASKS, *games()])
    atari = _narrowed(given | {"env": game}, AtariSettings).resolve()
    final, curve = (4, 2) if atari.preset == "small" else (30, 10)
    options = _settled(options, eval_episodes=final, curve_episodes=curve, save_every=10**7)
    return Run(options, atari, partial(atari_study, atari, options))


def is_gymnasium(env: str) -> bool:
    """An id has a module, a namespace or a version; else a misspelt game is the likelier."""
    return bool(re.search(r"[:/]|-v\d+$", env, re.IGNORECASE))


@cache
def _registered(env: str) -> GymGame:
    """Opening one makes an environment, and a sweep asks many times."""
    return GymGame(env)


def _narrowed[Kind](given: Record, kind: type[Kind], **objects: object) -> Kind:
    for name in given.keys() - typing.get_type_hints(kind).keys():
        raise InputError(f"{flag(name)} does not apply to --env {given['env']}")
    return kind(**given, **objects)


def _settled(options: AprilOptions, **defaults: Any) -> AprilOptions:
    return replace(options, **defaults | flag_values(options))


class Command(NamedTuple):
    options: type[RunOptions]
    learning: type[Any]
    run: Callable[..., Run]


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
    return {name: convert(name, value, types[name]) for name, value in pairs}


def run_from(command: str, values: Mapping[str, object], *objects: object) -> Run:
    """What `jaxrl-apdac COMMAND` makes of these flags, and of any objects from a program."""
    options, learning, run = COMMANDS[command]
    given = checked_values(command, values)
    if "env" not in given:
        raise InputError("env is required")
    own = [
        kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})
        for kind in (options, learning)
    ]
    return run(*own, *objects)


@cache
def _flag_types(command: str) -> dict[str, Any]:
    options, learning, _ = COMMANDS[command]
    return typing.get_type_hints(options) | typing.get_type_hints(learning)
