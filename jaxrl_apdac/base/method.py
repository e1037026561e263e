"""A method: everything that tells one algorithm or ablation from another."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from types import FunctionType
from typing import Any, NamedTuple, Self

import flax.linen as nn

from jaxrl_apdac.base.checks import match
from jaxrl_apdac.base.config import Values, settings_of
from jaxrl_apdac.base.interface import Agent, InputError, LevelChooser

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK, VERMILION = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00"
SKY, GREY = "#56B4E9", "#777777"


class Style(NamedTuple):
    """How a report draws a method's curves, in Matplotlib's terms."""

    colour: str
    marker: str


def standard_network(config: Any, standard: Any) -> Any:
    return standard


@dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    """What `--algo` chooses. Make your own with `derive`, from one in `jaxrl_apdac.methods`."""

    name: str
    """Names the folder of its runs."""
    label: str
    """Names it in a report."""
    config: type[Any]
    """The dataclass of the agent's settings. Its fields are flags."""
    agent: Callable[..., Agent[Any, Any]]
    """Makes the agent from the config and the network, as `ppo` or `april` do."""
    network: Callable[[Any, Any], Any] = standard_network
    """Makes the network from the config and from the standard network that the flags describe."""
    defaults: Values = field(default_factory=dict)
    """Values that replace the defaults of the configs."""
    per_game: Mapping[str, Values] = field(default_factory=dict)
    """Values that replace those in turn, by the name of the environment."""
    omits: Collection[str] = ()
    """Settings that do nothing in this method. They are refused, and are not recorded."""
    kept_rollouts: Callable[[Any], int] | None = None
    """From the config, how many rollouts' observations the update is given in `kept_obs`."""
    level_chooser: Callable[[Any, range], LevelChooser] | None = None
    """Makes what chooses Procgen's training levels, from the config and the range of those."""
    style: Style | None = None
    parent: "Method | None" = None
    """The method that this one was derived from."""
    users_code: tuple[object, ...] = ()
    """The functions, classes and objects that a user gave it."""

    users_defaults: frozenset[str] = frozenset()
    """The names in `defaults` that a user gave."""

    def set_by_user(self, env: str) -> set[str]:
        """The settings whose defaults a user gave. These replace a preset's, unlike ours."""
        ancestor = built_in_ancestor(self)
        fields = settings_of(self.config).keys() - settings_of(ancestor.config).keys()
        by_game = self.for_game(env).items() - ancestor.for_game(env).items()
        return {*self.users_defaults, *fields, *(name for name, _ in by_game)}

    def for_game(self, name: str) -> Values:
        return self.per_game.get(match(name, self.per_game) or "", {})

    def derive(
        self,
        name: str,
        *,
        label: str | None = None,
        config: type[Any] | None = None,
        network: Callable[[Any, Any], Any] = standard_network,
        agent: Callable[..., Agent[Any, Any]] | None = None,
        defaults: Values | None = None,
        per_game: Mapping[str, Values] | None = None,
        omits: Collection[str] = (),
        kept_rollouts: Callable[[Any], int] | None = None,
        level_chooser: Callable[[Any, range], LevelChooser] | None = None,
    ) -> Self:
        """A new method, which is like this one in all that is not given.

        Args:
            name: Names the folder of its runs. It has small letters, digits, `-` and `_`.
            label: Names it in a report. By default that is the name.
            config: A frozen dataclass that extends this method's. Its fields become flags.
            network: Is called as `network(config, standard)`, where `standard` is what this method
                would use with the run's flags. It returns what to use in its place.
            agent: Is called in place of this method's factory, with the same arguments.
            defaults: New defaults for any settings, which also replace those of the presets.
            per_game: Defaults that replace those in turn, by the name of the environment.
            omits: Settings that do nothing in the new method, so that they are refused.
            kept_rollouts: For the PPO family, from the config to how many rollouts are kept.
            level_chooser: For Procgen, from the config and the training levels to their chooser.
        """
        if not (isinstance(name, str) and re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name)):
            raise InputError(
                f"a method's name has up to 64 small letters, digits, - and _, got {name!r}"
            )
        for part, given in (("network", network), ("agent", agent or self.agent)):
            if isinstance(given, nn.Module | type) or not callable(given):
                raise InputError(f"{part} must be a function that makes the {part}, got {given!r}")
        parts = network, agent, kept_rollouts, level_chooser
        given_parts = [part for part in parts if part not in (None, standard_network)]
        config = config or self.config
        defaults = {**_changed_defaults(config, self.config), **(defaults or {})}
        by_game = {
            game: {key: value for key, value in values.items() if key not in defaults}
            for game, values in self.per_game.items()
        }
        for game, values in (per_game or {}).items():
            by_game[game] = {**by_game.get(game, {}), **values}
        return replace(
            self,
            name=name,
            label=label or name,
            config=config,
            agent=agent or self.agent,
            network=lambda config, standard: network(config, self.network(config, standard)),
            defaults={**self.defaults, **defaults},
            per_game=by_game,
            omits=(*self.omits, *omits),
            kept_rollouts=kept_rollouts or self.kept_rollouts,
            level_chooser=level_chooser or self.level_chooser,
            style=None,
            parent=self,
            users_defaults=self.users_defaults.union(defaults),
            users_code=(*self.users_code, *given_parts, *_methods_of(config)),
        )


def built_in_ancestor(method: Method) -> Method:
    return built_in_ancestor(method.parent) if method.parent else method


def _methods_of(config: type[Any]) -> list[object]:
    """What a user's config computes. Its fields are settings, and its checks change no result."""
    return [
        member
        for kind in config.__mro__
        if not kind.__module__.startswith("jaxrl_apdac.")
        for name, member in vars(kind).items()
        if not name.startswith("__") and isinstance(member, FunctionType | property)
    ]


def _changed_defaults(config: type[Any], base: type[Any]) -> Values:
    """Check a user's config, and return the defaults in which it differs from the one it extends.

    The checks refuse what would otherwise be ignored without a word.
    """
    if not (isinstance(config, type) and issubclass(config, base)):
        raise InputError(f"config must be a class that extends {base.__name__}, got {config!r}")
    if "__dataclass_fields__" not in vars(config):
        raise InputError(f"{config.__name__} needs @dataclass(frozen=True, kw_only=True) above it")
    ours, theirs = settings_of(base), settings_of(config)
    for name, setting in ours.items():
        if name in theirs and getattr(config, name) != theirs[name].default:
            raise InputError(
                f"{config.__name__}.{name} needs its type, as in {name}: "
                f"{type(setting.default).__name__} = ..., or dataclasses ignore its new default"
            )
    for name in {x.name for x in fields(config)} - {x.name for x in fields(base)}:
        if name not in theirs or theirs[name].default is MISSING:
            raise InputError(
                f"{config.__name__}.{name} must be a bool, int, float, str, Path or Literal with "
                "a default, so that it can be a flag and be recorded with the run"
            )
    return {k: x.default for k, x in theirs.items() if k in ours and x.default != ours[k].default}
