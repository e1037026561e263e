"""The settings of one run, once they have been checked and completed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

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

    def section[Section](self, config: type[Section]) -> Section:
        """One group of the settings. A setting that the method omits has its default there."""
        return config_from(config, self.values)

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
        return self.options.out.expanduser() / self.env / (self.options.name or self.default_name)

    @property
    def budget(self) -> int:
        """The steps that each seed trains for, which are a whole number of iterations."""
        iteration = int(self.recorded["num_envs"]) * int(self.recorded["rollout_steps"])
        return max(1, self.options.steps // iteration) * iteration
