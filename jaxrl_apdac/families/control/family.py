"""The control tasks as a family: the built-in ones, and any `Task` of a user's."""

from collections.abc import Collection

from jaxrl_apdac.checks import match
from jaxrl_apdac.config import SettingError, Values
from jaxrl_apdac.envs.control.tasks import TASKS, Task
from jaxrl_apdac.families.control.methods import METHODS
from jaxrl_apdac.families.control.presets import PRESETS, preset_values
from jaxrl_apdac.families.control.settings import NetworkConfig, TaskConfig
from jaxrl_apdac.families.family import Family
from jaxrl_apdac.families.off_policy.settings import (
    AttentionConfig,
    ReplayConfig,
    check_layers,
    check_replay,
    widths,
)
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.method import Method
from jaxrl_apdac.settings import Settings


class _Control(Family[Task]):
    study, title, command, table = "april", "control", "april", "CONTROL"
    methods, default_method = METHODS, "april"
    presets, paper_preset = PRESETS, "as-written"
    configs = (ReplayConfig, TaskConfig, AttentionConfig, NetworkConfig)
    env_help = f"A control task: {', '.join(TASKS)}."
    examples = tuple(TASKS.values())

    def names(self) -> Collection[str]:
        return TASKS

    def find(self, env: object) -> Task | None:
        return env if isinstance(env, Task) else TASKS.get(match(env, TASKS) or "")

    def preset_values(self, environment: Task, preset: str) -> Values:
        return preset_values(environment, preset)

    def check(self, settings: Settings[Task]) -> None:
        values, task = settings.values, settings.environment
        if values.get("object_radius") and task.object_radius is None:
            raise InputError(f"--object-radius does not apply to --env {task.name}")
        for name in {"critic_hidden", "state_hidden", "actor_hidden"} & values.keys():
            widths(values, name)
        check_replay(settings, stack=2, time_limit=task.time_limit)
        if side := settings.section(TaskConfig).image_size:
            task.spec(side)  # some tasks draw at one size only
            if settings.section(settings.method.config).random_shift >= side:
                raise SettingError("random_shift", f"must be below the image size of {side}")
            check_layers(values, "actor_layers", side)

    def paper_values(self, environment: Task, method: Method, values: Values) -> Values:
        """The paper has no image size for a user's task."""
        paper = super().paper_values(environment, method, values)
        return {k: x for k, x in paper.items() if k != "image_size" or environment.name in TASKS}

    def run_name(self, values: Values) -> str:
        return super().run_name(values) + ("-shift" if values.get("random_shift") else "")


CONTROL = _Control()
