"""The list of families, and the way from an environment and a method to the family they need."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jaxrl_apdac import user_code
from jaxrl_apdac.checks import choose, flag
from jaxrl_apdac.config import Setting
from jaxrl_apdac.conversion import convert_all
from jaxrl_apdac.families.atari.family import ATARI
from jaxrl_apdac.families.control.family import CONTROL
from jaxrl_apdac.families.family import Family
from jaxrl_apdac.families.gymnasium.family import GYMNASIUM
from jaxrl_apdac.families.procgen.family import PROCGEN
from jaxrl_apdac.families.users import find_method, users_environment
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.method import Method
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.execution import Execution

if TYPE_CHECKING:
    from jaxrl_apdac.report.cohorts import FamilyReport
    from jaxrl_apdac.training.experiment import Experiment

_IN_ORDER: tuple[Family[Any], ...] = (PROCGEN, CONTROL, ATARI, GYMNASIUM)
"""An environment belongs to the first of these that knows it."""

FAMILIES = {family.study: family for family in _IN_ORDER}
COMMANDS = {
    command: [family for family in _IN_ORDER if family.command == command]
    for command in dict.fromkeys(family.command for family in _IN_ORDER)
}


def flags_of(command: str, *methods: Method) -> dict[str, Setting]:
    """Every flag of a training command, with those of any further methods."""
    names = {
        name: Setting(name, str, optional=False, range=None, default=None)
        for name in ("env", "algo")
    }
    flags = [family.flags(*methods) for family in COMMANDS[command]]
    return names | {name: setting for known in flags for name, setting in known.items()}


def resolve(
    command: str | None,
    env: object,
    algo: str | Method | None,
    flags: Mapping[str, object],
    *,
    resuming: bool = False,
) -> Settings[Any]:
    """Check the flags of a command. If none is named, the method or the environment chooses.

    With `resuming`, the run that the flags name keeps its own defaults, if it is stored.
    """
    references = {k: x for k, x in (("env", env), ("algo", algo)) if user_code.is_reference(x)}
    algo, named = find_method(algo), env
    if (env := users_environment(env)) is named:
        references.pop("env", None)
    family, environment = find_family(env, command or _command_of(algo))
    methods = [algo] if isinstance(algo, Method) else []
    given = convert_all(flags, flags_of(family.command, *methods))
    for name in given.keys() - family.flags(*methods).keys():
        raise InputError(f"{flag(name)} does not apply to --env {family.name_of(environment)}")
    settings = family.settings(environment, family.method(algo), given, resuming=resuming)
    found: Any = {key: user_code.from_anywhere(reference) for key, reference in references.items()}
    code = family.users_code(env, environment)
    return replace(settings, origin=settings.origin | found, users_environment=code)


def build_experiment(settings: Settings[Any], execution: Execution) -> "Experiment":
    experiment: Experiment = (
        FAMILIES[settings.study].module("experiment").build(settings, execution)
    )
    return experiment


def reports() -> dict[str, "FamilyReport"]:
    return {
        study: family.module("report").REPORT._replace(
            declared_defaults={name: x.default for name, x in family.flags().items()}
        )
        for study, family in FAMILIES.items()
    }


def _command_of(algo: str | Method | None) -> str | None:
    if not algo:
        return None
    if isinstance(algo, Method):
        return next((family.command for family in _IN_ORDER if family.owns(algo)), None)
    commands = {name: family.command for family in _IN_ORDER for name in family.methods}
    return commands[choose("algorithm", algo, commands)]


def find_family(env: object, command: str | None) -> tuple[Family[Any], object]:
    families = COMMANDS[command] if command else _IN_ORDER
    for family in families:
        if (environment := family.find(env)) is not None:
            return family, environment
    if isinstance(env, str):
        choose("environment", env, [name for family in families for name in family.names()])
    raise InputError(
        f"{env!r} is not an environment of {' or '.join(family.title for family in families)}. "
        "APRiL needs a Task, as from jaxrl_apdac.environments.gymnasium_task, and the PPO family "
        "a function that makes a Gymnasium environment."
    )
