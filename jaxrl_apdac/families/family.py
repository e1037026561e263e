"""What a family of environments provides, and how any family turns flags into settings."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxrl_apdac.agents.on_policy import OnPolicyConfig
from jaxrl_apdac.base.checks import choose, flag, match
from jaxrl_apdac.base.config import Setting, Values, config_from, convert_all, settings_of
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.limits import check_limits
from jaxrl_apdac.base.method import Method, built_in_ancestor
from jaxrl_apdac.families.fine_tuning import FineTuningConfig, initial_policy
from jaxrl_apdac.families.resuming import stored_defaults
from jaxrl_apdac.runs.records import Departure, Origin, PolicyHeader, SettingValues, seed_path
from jaxrl_apdac.runs.stored import furthest_run
from jaxrl_apdac.training.settings import RunOptions, Settings

_PRESET = Setting("preset", str, optional=False, default=None, range=None)


class Family[Environment](ABC):
    """Environments that are trained, scored and reported in one way."""

    name: str
    """The `study` in `run.json`, which must never change."""
    title: str
    """Its name in `--help` and in messages."""
    env_help: str
    """What `--help` says of its environments."""
    command: str
    """The command that trains it."""
    methods: Mapping[str, Method]
    """The built-in methods, in the order in which a report shows them."""
    table: str
    """The name of those methods in `jaxrl_apdac.methods`."""
    default_method: str
    configs: Sequence[type[Any]]
    """The dataclasses that declare its settings, beside the config of the method."""
    presets: Mapping[str, Values]
    """How each preset differs from the declared defaults. The first preset is the default."""
    paper_preset: str
    builder: str
    """Names the function from settings and an `Execution` to the `Experiment` to train."""
    player: str
    """Names the function that gives a stored run's `Player`. Both are slow to import."""
    examples: Sequence[Environment] = ()
    """The environments whose defaults `--help` shows."""
    named_settings: Collection[str] = ()
    """The settings, beside the method and the preset, that `run_name` shows."""
    shapeless_settings: Collection[str] = ()
    """Settings that change the size of no array, so that a sweep can share one estimate."""

    @abstractmethod
    def names(self) -> Collection[str]:
        """The built-in environments."""

    @abstractmethod
    def find(self, env: object) -> Environment | None:
        """The environment that a name or an object stands for, if it belongs to this family."""

    def name_of(self, environment: Environment) -> str:
        return str(getattr(environment, "name", environment))

    def preset_values(self, environment: Environment, preset: str) -> Values:
        """What a preset changes, which a family may make depend on the environment."""
        return self.presets[preset]

    def implied(self, values: Values) -> Values:
        """The defaults that depend on other settings, as a protocol's budget on its difficulty."""
        return {}

    def complete(self, environment: Environment, values: Values, given: Values) -> Values:
        """Fill in the values that follow from others, and leave out those that do not apply."""
        return values

    @abstractmethod
    def refuse_idle(self, environment: Environment, values: Values, given: Values) -> None:
        """Refuse a flag that does nothing with these values. A stored run is let through."""

    @abstractmethod
    def check(self, settings: Settings[Environment]) -> None:
        """Refuse settings that are each within their range, but cannot work together."""

    def record(self, environment: Environment, values: Values) -> SettingValues:
        return {
            name: str(value) if isinstance(value, Path) else value
            for name, value in values.items()
            if value is not None
        }

    def users_code(self, env: object, environment: Environment) -> object:
        """The user's code behind an environment that was given as `env`, if there is any."""
        return getattr(environment, "made_from", None) or None

    def inherited(
        self, environment: Environment, values: Values, source: SettingValues
    ) -> SettingValues:
        """What a fine-tuned run records of the levels or clips that its `source` has trained on."""
        return {}

    def paper_values(self, environment: Environment, method: Method, values: Values) -> Values:
        """What the paper has in place of `values`. A setting left out is never a departure."""
        return self.defaults(environment, method, self.paper_preset)

    def run_name(self, values: Values) -> str:
        usual = values["preset"] == self.paper_preset
        return str(values["algo"]) + ("" if usual else f"-{values['preset']}")

    def configs_of(self, method: Method) -> Sequence[type[Any]]:
        return RunOptions, method.config, FineTuningConfig, *self.configs

    def declared(self, method: Method) -> dict[str, Setting]:
        """Every setting that a method has in this family, with the options of the run."""
        configs = self.configs_of(method)
        found = {name: x for config in configs for name, x in settings_of(config).items()}
        return {name: setting for name, setting in found.items() if name not in method.omits}

    def flags(self, *more: Method) -> dict[str, Setting]:
        """The settings of all built-in methods, and of any `more`."""
        methods = (*self.methods.values(), *more)
        found = {name: x for method in methods for name, x in self.declared(method).items()}
        return {"preset": _PRESET} | found

    def defaults(self, environment: Environment, method: Method, preset: str) -> Values:
        env = self.name_of(environment)
        own = {**method.defaults, **method.for_game(env)}
        users = {name: own[name] for name in own.keys() & method.set_by_user(env)}
        changes = {**own, **self.preset_values(environment, preset), **users}
        declared = self.declared(method)
        if method.parent:  # a user's values are checked as flags are
            changes = convert_all({k: x for k, x in changes.items() if k in declared}, declared)
        return {name: changes.get(name, x.default) for name, x in declared.items()}

    def resolve(
        self, env: object, algo: str | Method | None = None, **flags: object
    ) -> Settings[Environment]:
        """The settings of a new run, whatever is on disk."""
        if (environment := self.find(env)) is None:
            raise InputError(f"{env!r} is not an environment of {self.title}")
        return self.settings(environment, self.method(algo), flags, resuming=False)

    def settings(
        self,
        environment: Environment,
        method: Method,
        flags: Mapping[str, object],
        *,
        resuming: bool,
    ) -> Settings[Environment]:
        """Check the flags, and give a value to every setting that the method has.

        With `resuming`, the run that the flags name keeps its own defaults, if it is stored.
        """
        given, declared = convert_all(flags, self.flags(method)), self.declared(method)
        for name in given.keys() - declared.keys() - {"preset"}:
            raise InputError(f"{flag(name)} does not apply to --algo {method.name}")
        env = self.name_of(environment)
        chosen = given.keys() | method.set_by_user(env)
        todays = self._values_of_a_new_run(environment, method, given)
        start = config_from(FineTuningConfig, todays).init_from
        default_name = self.run_name(todays) + ("-finetuned" if start else "")
        folder = config_from(RunOptions, todays).folder(env, default_name)
        kept: Values = {}
        if stored := furthest_run(folder) if resuming else None:
            kept = stored_defaults(stored, {**declared, "preset": _PRESET}, chosen)
            if kept.get("preset") in self.presets.keys() - {todays["preset"]}:
                with_preset = {**given, "preset": kept["preset"]}
                todays = self._values_of_a_new_run(environment, method, with_preset)
        else:
            self.refuse_idle(environment, todays, given)
        values = {name: kept.get(name, value) for name, value in todays.items()}
        options = config_from(RunOptions, values)
        values = {name: x for name, x in values.items() if name not in settings_of(RunOptions)}
        recorded = self.record(environment, values)
        if initial := initial_policy(start, folder, stored) if start else None:
            if stored and stored["settings"].get("init_from") == initial.digest:
                known = {*declared, *recorded, "network"}
                inherited = {k: x for k, x in stored["settings"].items() if k not in known}
            else:
                inherited = self.inherited(environment, values, initial.settings)
            values |= inherited
            recorded |= inherited | {"init_from": initial.digest}
        ancestor = built_in_ancestor(method)
        paper = {**self.paper_values(environment, ancestor, values), "algo": ancestor.name}
        settings = Settings(
            family=self.name,
            environment=environment,
            method=method,
            values=values,
            recorded=recorded,
            departures={
                name: Departure(value=value, paper=paper[name])
                for name, value in recorded.items()
                if value != paper.get(name, value)
            },
            options=options,
            default_name=default_name,
            declared_defaults={name: x.default for name, x in declared.items()},
            origin=Origin(label=method.label, derived_from=ancestor.name) if method.parent else {},
            initial=initial,
            flags=sorted(given),
            chosen=sorted(chosen),
        )
        adopted = {name: todays[name] for name in kept if name in values}
        adopted = {name: value for name, value in adopted.items() if value != values[name]}
        if settings.budget != replace(settings, options=config_from(RunOptions, todays)).budget:
            adopted["steps"] = todays["steps"]
        self.check(settings)
        _check_annealing(settings, is_stored=stored is not None)
        return replace(settings, adopted=adopted)

    def _values_of_a_new_run(
        self, environment: Environment, method: Method, given: Values
    ) -> Values:
        preset = str(given.get("preset", next(iter(self.presets))))
        preset = choose(f"{self.title} preset", preset, self.presets)
        names = {"env": self.name_of(environment), "algo": method.name, "preset": preset}
        values = {**names, **self.defaults(environment, method, preset), **given, "preset": preset}
        chosen = given.keys() | method.set_by_user(names["env"])
        values |= {name: x for name, x in self.implied(values).items() if name not in chosen}
        check_limits(values)
        for config in self.configs_of(method):
            config_from(config, values)  # each checks its own settings
        return self.complete(environment, values, given)

    def stored_environment(self, recorded: SettingValues) -> Environment | None:
        """The environment of a stored run, unless it was a user's own."""
        return self.find(recorded.get("gymnasium_id") or recorded["env"])

    def restore(self, header: PolicyHeader, env: object = None) -> Settings[Environment]:
        """The settings of a stored run, for playing its policies. `env` is a user's own."""
        recorded = header["settings"]
        environment = self.find(env) if env else self.stored_environment(recorded)
        if environment is None:
            raise InputError(
                f"this run's environment, {recorded['env']}, is your own. Name it with --env "
                "FILE.py:NAME, or pass it to jaxrl_apdac.evaluate as env."
            )
        if env and (name := self.name_of(environment)) != recorded["env"]:
            raise InputError(f"this run was trained on {recorded['env']}, and not on {name}")
        method = self.methods[header.get("origin", {}).get("derived_from", str(recorded["algo"]))]
        declared = self.declared(method).items()
        values = {name: setting.default for name, setting in declared} | recorded
        return Settings(
            family=self.name,
            environment=environment,
            method=method,
            values=values,
            recorded=recorded,
            departures={},
            options=RunOptions(),
            default_name=self.run_name(values),
        )

    def method(self, algo: str | Method | None) -> Method:
        """A built-in method by its name, or a user's once it has been checked."""
        if not isinstance(algo, Method):
            kind = f"{self.title} algorithm"
            return self.methods[choose(kind, algo or self.default_method, self.methods)]
        if not self.owns(algo):
            raise InputError(
                f"the method {algo.name} is not for {self.title}. Derive it from a method in "
                f"jaxrl_apdac.methods.{self.table}."
            )
        if algo.parent:
            if match(algo.name, self.methods):
                raise InputError(f"{algo.name} is a built-in method, so give yours another name")
            _check_derived(algo, self.declared)
        return algo

    def owns(self, method: Method) -> bool:
        return built_in_ancestor(method) in self.methods.values()


def _check_annealing(settings: Settings[Any], *, is_stored: bool) -> None:
    end = settings.section(settings.method.config).anneal_steps
    if not end or settings.budget <= end:
        return
    if is_stored:
        seed = seed_path(settings.folder, settings.options.first_seed)
        more = ["--init-from", str(seed), "--name", f"{settings.folder.name}-more"]
        raise InputError(
            f"this run's learning rate reaches zero at step {end:,}. To go on from its policy "
            f"with a new schedule, add: {shlex.join(more)}"
        )
    raise InputError(
        f"--anneal-steps lowers the learning rate to zero at step {end:,}, so nothing "
        f"would be learned from there to step {settings.budget:,}. Lower --steps."
    )


def _check_derived(method: Method, declared: Callable[[Method], Mapping[str, Setting]]) -> None:
    """Refuse a setting that clashes with a flag, or that the method names but does not have.

    A misspelt name would otherwise be ignored, and the run would not be what it claims to be.
    """
    ancestor = built_in_ancestor(method)
    if (method.kept_rollouts or method.level_chooser) and not issubclass(
        method.config, OnPolicyConfig
    ):
        raise InputError("only a method of the PPO family has kept_rollouts or a level_chooser")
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
