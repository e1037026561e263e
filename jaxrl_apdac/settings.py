"""The settings of one run, once they have been checked and completed."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_apdac.code_digest import digest_of_code
from jaxrl_apdac.config import Values, config_from
from jaxrl_apdac.method import Method
from jaxrl_apdac.networks.descriptions import Description
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs.schema import Departure, InitialPolicy, Origin, SettingValues
from jaxrl_apdac.training.options import RunOptions


class InitialWeights(NamedTuple):
    """The policy that `--init-from` names."""

    weights: Named
    network: Description
    record: InitialPolicy
    settings: SettingValues
    """Those of the run that trained it."""
    digest: str
    """The settings record this in place of the path, so the file may move."""
    is_lost: bool = False
    """The policy has changed or gone since the run began. The weights are then the run's own."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings[Environment]:
    """A family of environments makes these from flags. That is quick, and touches no device."""

    study: str
    """The family's name in `run.json`."""
    environment: Environment
    """What the family needs to make environments: a game's name, or a task."""
    method: Method
    values: Values
    """`env`, `algo`, `preset` and every other setting that decides what this method learns."""
    recorded: SettingValues
    """Those values as `run.json` holds them. A run resumes only with the same."""
    departures: dict[str, Departure]
    """The recorded values that are not the paper's."""
    options: RunOptions
    default_name: str
    """Of the run's folder, where `--name` gives none."""
    declared_defaults: Values = field(default_factory=dict)
    """What a stored run is taken to have had for a setting that it does not record."""
    origin: Origin = field(default_factory=Origin)
    initial: InitialWeights | None = None
    flags: Collection[str] = ()
    """The settings that were given as flags."""
    chosen: Collection[str] = ()
    """Those, and the settings whose defaults come from a user's method."""
    adopted: Values = field(default_factory=dict)
    """Today's defaults of the settings in which a stored run keeps others."""
    users_environment: object = None
    """What the user gave to make the environment, if it is not a built-in one."""
    read: set[str] = field(default_factory=set)
    """The fields of its config that a user's method has read so far."""

    def section[Section](self, config: type[Section]) -> Section:
        """One group of the settings. A setting that the method omits has its default there."""
        return config_from(config, self.values)

    def agent_config(self) -> Any:
        """The method's section. For a user's method, it notes in `read` which fields are used."""
        config = self.method.config
        return self.section(_noting_reads(config, self.read) if self.method.users_code else config)

    @property
    def code(self) -> dict[str, str]:
        """A digest of each part that is a user's own."""
        digests = {}
        if self.method.users_code:
            digests["method"] = digest_of_code(*self.method.users_code)
        if (env := self.users_environment) is not None:
            is_id = "gymnasium_id" in self.recorded  # An installed game is not the user's code.
            digests["environment"] = digest_of_code(env, installed_too=not is_id)
        return digests

    @property
    def env(self) -> str:
        return str(self.values["env"])

    @property
    def choice(self) -> list[str]:
        """The flags that choose this environment and method on a command line."""
        env, algo = self.origin.get("env", self.env), self.origin.get("algo", self.method.name)
        return ["--env", env, "--algo", algo]

    @property
    def folder(self) -> Path:
        return self.options.folder(self.env, self.default_name)

    @property
    def budget(self) -> int:
        """The steps that each seed trains for, which are a whole number of iterations."""
        iteration = int(self.recorded["num_envs"]) * int(self.recorded["rollout_steps"])
        return max(1, self.options.steps // iteration) * iteration


def _noting_reads(config: type[Any], read: set[str]) -> type[Any]:
    def note(self: object, name: str) -> object:
        if sys._getframe(1).f_code.co_name not in ("__post_init__", "replace", "_replace"):
            read.add(name)
        return object.__getattribute__(self, name)

    return type(config.__name__, (config,), {"__getattribute__": note, "__module__": __name__})
