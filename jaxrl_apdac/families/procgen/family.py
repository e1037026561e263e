"""The PPO family, and Procgen as the environments that its papers train on."""

from collections.abc import Collection

from jaxrl_apdac.agents.on_policy.daac import DAACConfig
from jaxrl_apdac.checks import match
from jaxrl_apdac.config import LARGEST_COUNT, SettingError, Values, config_from
from jaxrl_apdac.envs.procgen import GAMES, SWITCHES, choose_difficulty, fixed_levels
from jaxrl_apdac.families.family import Family
from jaxrl_apdac.families.procgen.methods import METHODS
from jaxrl_apdac.families.procgen.settings import (
    LevelConfig,
    NetworkConfig,
    RolloutConfig,
    first_test_level,
)
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.method import Method
from jaxrl_apdac.runs.schema import SettingValues
from jaxrl_apdac.settings import Settings

_FINE_TUNING_RAMP = 100_000
"""A policy file holds no optimiser and no reward scale. The rates stay low while those settle."""
_PRESETS: dict[str, Values] = {"paper": {}, "strong": {"width": 2.0, "pooling": "average"}}


class PPOFamily[Environment](Family[Environment]):
    """What holds for these methods on any environment."""

    command, table = "apdac", "PROCGEN"
    methods, default_method = METHODS, "apdac"
    presets, paper_preset = _PRESETS, "paper"
    configs: tuple[type, ...] = (RolloutConfig, NetworkConfig)

    def refuse_idle(self, environment: Environment, values: Values, given: Values) -> None:
        if "muon_rate" in given and values.get("optimizer") != "muon":
            raise SettingError("muon_rate", "has no effect without --optimizer muon")

    def complete(self, environment: Environment, values: Values, given: Values) -> Values:
        """A preset that anneals does so over the run's own budget, and fine-tuning is gentle."""
        iteration = int(str(values["num_envs"])) * int(str(values["rollout_steps"]))
        anneals, changes = self.presets[str(values["preset"])].get("anneal_steps"), {}
        if anneals and values.get("anneal_steps") == anneals:
            changes["anneal_steps"] = min(max(int(str(values["steps"])), iteration), LARGEST_COUNT)
        if values.get("init_from"):
            changes["ramp_steps"] = _FINE_TUNING_RAMP
        return {name: x if name in given else changes.get(name, x) for name, x in values.items()}

    def record(self, environment: Environment, values: Values) -> SettingValues:
        idle = () if values.get("optimizer") == "muon" else ("muon_rate",)
        return super().record(environment, {k: x for k, x in values.items() if k not in idle})

    def check(self, settings: Settings[Environment]) -> None:
        config = settings.section(settings.method.config)
        config.check_batch(settings.section(RolloutConfig).rollout_steps)
        if isinstance(config, DAACConfig) and settings.values.get("shared_stages"):
            raise InputError(
                f"--algo {settings.method.name} trains policy and value apart, so --shared-stages "
                "must be 0"
            )


class _Procgen(PPOFamily[str]):
    study, title = "procgen", "Procgen"
    configs = (*PPOFamily.configs, LevelConfig)
    env_help = (
        f"A Procgen game: {', '.join(GAMES)}. Or the id of a Gymnasium environment with images and "
        "discrete actions, written MODULE:ID if importing MODULE registers it."
    )
    examples = GAMES
    named_settings = ("difficulty", *SWITCHES)
    shapeless_settings = (
        *("env", "num_levels", "start_level", "value_epochs", "value_every"),
        *named_settings,
    )

    def names(self) -> Collection[str]:
        return GAMES

    def find(self, env: object) -> str | None:
        return match(env, GAMES)

    def complete(self, environment: str, values: Values, given: Values) -> Values:
        difficulty = choose_difficulty(environment, str(values["difficulty"]))
        values = {**super().complete(environment, values, given), "difficulty": difficulty}
        if not (fixed := fixed_levels(environment, difficulty)):
            return values
        usual = LevelConfig.start_level, LevelConfig.num_levels
        if (values["start_level"], values["num_levels"]) not in (usual, (fixed.start, len(fixed))):
            raise InputError(
                "--difficulty exploration plays one fixed level, so leave out --start-level "
                "and --num-levels"
            )
        return {**values, "start_level": fixed.start, "num_levels": len(fixed)}

    def refuse_idle(self, environment: str, values: Values, given: Values) -> None:
        super().refuse_idle(environment, values, given)
        if values["bootstrap_time_limits"]:
            raise SettingError("bootstrap_time_limits", "has no effect on Procgen")

    def implied(self, values: Values) -> Values:
        if match(values["difficulty"], ["hard"]) is None:
            return {}
        keeps_budget = "steps" in self.presets[str(values["preset"])]
        return {"num_levels": 500} | ({} if keeps_budget else {"steps": 200_000_000})

    def inherited(self, environment: str, values: Values, source: SettingValues) -> SettingValues:
        first = first_test_level(source)
        return {"first_test_level": first} if first > first_test_level(values) else {}

    def paper_values(self, environment: str, method: Method, values: Values) -> Values:
        paper = super().paper_values(environment, method, values)
        return {**paper, **self.implied({**values, "preset": self.paper_preset})}

    def record(self, environment: str, values: Values) -> SettingValues:
        """A switch for the game's look is recorded only if it is not at its default."""
        usual = SWITCHES.keys() - config_from(LevelConfig, values).changed_switches().keys()
        usual.add("bootstrap_time_limits")
        return super().record(environment, {k: x for k, x in values.items() if k not in usual})

    def run_name(self, values: Values) -> str:
        levels = config_from(LevelConfig, values)
        mode = [] if levels.difficulty == "easy" else [levels.difficulty]
        look = [SWITCHES[name] for name in levels.changed_switches()]
        return "-".join([super().run_name(values), *mode, *look])


PROCGEN = _Procgen()
