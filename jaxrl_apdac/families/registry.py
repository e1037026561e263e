"""The families, and the way from an environment, a method or a saved policy to the right one."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import flax.linen as nn

from jaxrl_apdac.base import user_code
from jaxrl_apdac.base.checks import choose, flag
from jaxrl_apdac.base.config import Setting, convert_all
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.envs.custom.gym_source import is_registered
from jaxrl_apdac.families.april.atari_settings import ATARI
from jaxrl_apdac.families.april.control_settings import CONTROL
from jaxrl_apdac.families.family import Family
from jaxrl_apdac.families.ppo.settings import GYMNASIUM, PROCGEN
from jaxrl_apdac.networks.rebuilding import PolicyNetwork, change_by, needs_method, rebuild
from jaxrl_apdac.policies.play import Player
from jaxrl_apdac.policies.saved import PolicyFile, Request
from jaxrl_apdac.runs.policy_file import describing_a_policy
from jaxrl_apdac.runs.records import PolicyHeader
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.settings import Settings

if TYPE_CHECKING:
    from jaxrl_apdac.training.experiment import Experiment

_IN_ORDER: tuple[Family[Any], ...] = (PROCGEN, CONTROL, ATARI, GYMNASIUM)
"""An environment belongs to the first of these that knows it."""

FAMILIES = {family.name: family for family in _IN_ORDER}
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
    experiment: Experiment = resolve_name(FAMILIES[settings.family].builder)(settings, execution)
    return experiment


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


def find_method(algo: str | Method | None) -> str | Method | None:
    """Load the method that `FILE.py:NAME` refers to. A built-in name is returned as it is."""
    if algo is None or (isinstance(algo, str) and ":" not in algo):
        return algo
    method = user_code.load(algo) if isinstance(algo, str) else algo
    if not isinstance(method, Method):
        raise InputError(
            f"{algo} must be a Method, as from jaxrl_apdac.methods.apdac.derive(...), "
            f"but it is a {type(method).__name__}"
        )
    return method


def users_environment(env: object) -> object:
    """Load what `FILE.py:NAME` refers to, unless it is `MODULE:ID` with an id of Gymnasium's."""
    if not user_code.is_reference(env):
        return env
    place, _, name = env.rpartition(":")
    user_code.import_place(place)
    return env if is_registered(name) and not place.endswith(".py") else user_code.load(env)


class CodeNeededError(InputError):
    """A stored policy needs code that its file names, and that the user has not asked to run."""

    def __init__(self, file: Path, named: Mapping[str, str]) -> None:
        super().__init__(file, named)
        self.file, self.named = file, named

    def __str__(self) -> str:
        return (
            f"{self.file} needs the code in {' and '.join(map(repr, self.named.values()))}, "
            "which is run only if you name it or add --import-code."
        )


def open_player(
    saved: PolicyFile,
    request: Request,
    execution: Execution,
    *,
    env: object = None,
    algo: str | Method | None = None,
    network: nn.Module | None = None,
    import_code: bool = False,
) -> Player:
    """Return what scores and films the policies of the run that `saved` belongs to.

    `env`, `algo` and `network` stand for a user's own. Where one is needed and not given, the code
    that the run names is imported, but only with `import_code`.
    """
    header = saved.header
    if (family := FAMILIES.get(header["study"])) is None:
        raise InputError(f"unknown study {header['study']!r}. Upgrade jaxrl_apdac.")
    with describing_a_policy(saved.file):
        description, origin = header["network"], header.get("origin", {})
        named = {}
        if not env and (reference := origin.get("env") or _module_and_id(header)):
            named["env"] = reference
        has_code = algo or (network and not description.get("own_act"))
        if needs_method(description) and not has_code and "algo" in origin:
            named["algo"] = origin["algo"]
        if named and not import_code:
            raise CodeNeededError(saved.file, named)
        env, algo = env or named.get("env"), algo or named.get("algo")
        settings = family.restore(header, users_environment(env))
        change = network and (lambda standard: network)
        if isinstance(method := find_method(algo), Method):
            change = change or change_by(family.method(method), header["settings"], description)
            settings = replace(settings, method=method)
        elif description.get("own_act"):
            raise InputError(
                "this policy's method acts in its own way. Name it with --algo FILE.py:NAME, or "
                "pass it to jaxrl_apdac.evaluate as algo."
            )
        built = rebuild(description, change, execution.precision, execution.kernels)
        if isinstance(built, PolicyNetwork):
            built = built.acting_as(settings.method, settings.section(settings.method.config))
        built.weights(saved.weights)  # they fit the network, before anything is written
        player: Player = resolve_name(family.player)(settings, built, request, execution)
    return player


def _module_and_id(header: PolicyHeader) -> str | None:
    """Gymnasium imports the module of a `module:Id`, whichever setting that is read from."""
    names = [str(header["settings"].get(key, "")) for key in ("gymnasium_id", "env")]
    return next((name for name in names if ":" in name), None)
