"""Loading and checking the methods and environments that users define."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from jaxrl_apdac import user_code
from jaxrl_apdac.checks import choose, flag
from jaxrl_apdac.config import Setting, settings_of
from jaxrl_apdac.envs.custom.gym_source import is_registered
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.method import Method, built_in_ancestor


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


def check_derived(method: Method, declared: Callable[[Method], Mapping[str, Setting]]) -> None:
    """Refuse a setting that clashes with a flag, or that the method names but does not have.

    A misspelt name would otherwise be ignored, and the run would not be what it claims to be.
    """
    ancestor = built_in_ancestor(method)
    taken = {"env", "algo", "preset", *declared(replace(ancestor, omits=()))}
    for name in taken & settings_of(method.config).keys() - settings_of(ancestor.config).keys():
        raise InputError(f"{flag(name)} is a flag already, so rename it in {method.name}'s config")
    named = [(name, "omits") for name in method.omits]
    named += [(name, "defaults") for name in method.defaults]
    for game, values in method.per_game.items():
        named += [(name, "per_game") for name in values.keys() - ancestor.per_game.get(game, {})]
    known = declared(replace(method, omits=()))
    for name, part in named:
        if (meant := choose(f"setting in {method.name}'s {part}:", name, known)) != name:
            raise InputError(f"write {name!r} as {meant!r} in {method.name}'s {part}")
