"""Finding a Gymnasium environment by its id or factory, and reading what it declares."""

import difflib
import importlib
import re
from collections.abc import Callable
from contextlib import closing
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, get_env_id, load_env_creator
from numpy.typing import NDArray

from jaxrl_apdac.base.checks import plain_name
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs import atari
from jaxrl_apdac.envs.custom.gym_opengl import with_own_context

type Env = gymnasium.Env[Any, Any]
type Factory = Callable[[], Env]

_FALLBACK_TIME_LIMIT = 10_000
_KNOWN_PACKAGES = {
    "ale/": ("ale_py", "ale-py"),
    "babyai": ("minigrid", "minigrid"),
    "minigrid": ("minigrid", "minigrid"),
    "vizdoom": ("vizdoom.gymnasium_wrapper", "vizdoom"),
}
"""For the ids that start with each prefix, the module that registers them and its package."""


class Source(NamedTuple):
    """A way to make an environment, with the spaces and time limit that one instance declared."""

    make: Factory
    id: str | None
    """The registered id, preceded by `module:` if one was given. It is None for a factory."""
    name: str
    """The id or the class name, changed so that it can name a folder."""
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    time_limit: int
    """The steps in an episode. A fallback is used if needed, so that evaluation always ends."""
    has_time_limit: bool
    """Whether the limit comes from the environment's `TimeLimit` wrapper."""


def open_source(env: str | Factory) -> Source:
    registered_id = _resolve_id(env) if isinstance(env, str) else None
    if registered_id is None and (isinstance(env, gymnasium.Env) or not callable(env)):
        raise InputError(
            f"expected a Gymnasium id or a function that makes a new environment, got {env!r}"
        )
    # A subprocess has not seen the id being registered, so it is given what the id stands for.
    make = partial(_make, _spec_of(registered_id) if registered_id else env)
    with closing(make()) as probe:
        label = probe.spec.id if probe.spec else type(probe.unwrapped).__name__
        limited = probe.has_wrapper_attr("_max_episode_steps")  # only registered ones have a spec
        return Source(
            make,
            registered_id,
            re.sub(r"[^\w.-]", "-", label),
            getattr(probe, "observation_space", spaces.Space()),
            getattr(probe, "action_space", spaces.Space()),
            int(probe.get_wrapper_attr("_max_episode_steps")) if limited else _default_limit(probe),
            limited,
        )


def _default_limit(env: Env) -> int:
    """Choose a time limit for an environment without one, no shorter than the game's own."""
    core: Any = env.unwrapped
    if hasattr(getattr(core, "ale", None), "getInt"):
        inner = core.ale.getInt("max_num_frames_per_episode")  # a step is one frame or more
    elif hasattr(getattr(core, "game", None), "get_episode_timeout"):  # ViZDoom
        inner = core.game.get_episode_timeout()
    else:
        inner = getattr(core, "max_steps", None)  # as in MiniGrid
    return max(int(inner) if isinstance(inner, Integral) else 0, _FALLBACK_TIME_LIMIT)


def _resolve_id(given: str) -> str:
    """Find the registered id, ignoring letter case. A name without a version means the newest."""
    module, colon, name = given.rpartition(":")
    if colon:
        try:
            importlib.import_module(module)
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(f"cannot import {module!r} for {given!r}: {error}") from error
    elif plain_name(name) not in _spellings():
        _import_known_package(name)
    ids = _spellings()
    if found := name if name in gymnasium.registry else ids.get(plain_name(name)):
        return module + colon + found
    close = dict.fromkeys(ids[key] for key in difflib.get_close_matches(plain_name(name), ids, 4))
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    advice = "" if colon else " Write MODULE:ID for one that importing MODULE registers."
    raise InputError(f"unknown Gymnasium environment {name!r}.{hint}{advice}")


def registered_code(registered_id: str) -> object:
    """The classes, functions and arguments that an id stands for."""
    spec = _spec_of(registered_id)
    layers = [(spec.entry_point, spec.kwargs)]
    layers += [(x.entry_point, x.kwargs or {}) for x in spec.additional_wrappers]
    code = [(load_env_creator(x) if isinstance(x, str) else x, kwargs) for x, kwargs in layers]
    return code, spec.max_episode_steps


def _spec_of(registered_id: str) -> EnvSpec:
    return gymnasium.spec(registered_id.rpartition(":")[2])


def is_registered(name: str) -> bool:
    return plain_name(name) in _spellings()


def _spellings() -> dict[str, str]:
    """Return the registered ids, keyed by their plain names both with and without the version."""
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    newest = {plain_name(get_env_id(spec.namespace, spec.name, None)): spec.id for spec in specs}
    return newest | {plain_name(spec.id): spec.id for spec in specs}


def _import_known_package(name: str) -> None:
    is_atari = plain_name(atari.bare_name(name)) in map(plain_name, atari.games())
    for start, (module, package) in _KNOWN_PACKAGES.items():
        if ("ale/" if is_atari else plain_name(name)).startswith(start):
            try:
                importlib.import_module(module)
            except ImportError as error:
                raise InputError(f"{name} needs `pip install {package}`: {error}") from error


def _make(env: Any) -> Env:
    try:
        made = env() if callable(env) else gymnasium.make(env, disable_env_checker=True)
    except gymnasium.error.Error as error:
        raise InputError(f"Gymnasium cannot make the environment: {error}") from error
    if not isinstance(made, gymnasium.Env):
        raise InputError(f"the factory must return one gymnasium.Env, got {made!r}")
    return with_own_context(made)


def checked_array(what: str, given: Any, shape: tuple[int, ...], kind: type[Any]) -> NDArray[Any]:
    """Return `given` as an array, if it has this shape and its dtype is a subtype of `kind`."""
    array = np.asarray(given)
    if array.shape != shape or not np.issubdtype(array.dtype, kind):
        got = f"{array.dtype} of shape {array.shape}"
        raise InputError(
            f"{what} must be {kind.__name__} of shape {shape}, as its space says, "
            f"got {type(given).__name__ if array.dtype == object else got}"
        )
    return array


def wrap_in(wrappers: str) -> str:
    """Return the advice that ends an error about an unsuitable space."""
    return (
        f"wrap the environment in {wrappers} from gymnasium.wrappers, and give a function that "
        "makes it in place of an id."
    )
