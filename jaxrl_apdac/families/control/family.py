"""The control tasks as a family: the built-in ones, and any `Task` of a user's."""

import math
from collections.abc import Collection

from jaxrl_apdac.checks import match
from jaxrl_apdac.config import SettingError, Values, config_from
from jaxrl_apdac.envs.control.suite.tasks import SuiteTask
from jaxrl_apdac.envs.control.tasks import BUILT_IN, TASKS, Task
from jaxrl_apdac.envs.videos import survey
from jaxrl_apdac.families.control.methods import METHODS
from jaxrl_apdac.families.control.presets import PRESETS, preset_values
from jaxrl_apdac.families.control.settings import NetworkConfig, TaskConfig, VideoSetConfig
from jaxrl_apdac.families.family import Family
from jaxrl_apdac.families.off_policy.settings import (
    AttentionConfig,
    ReplayConfig,
    annealing_to_the_end,
    check_layers,
    check_replay,
    for_fine_tuning,
    refuse_idle,
    widths,
)
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.method import Method
from jaxrl_apdac.runs.schema import SettingValues
from jaxrl_apdac.settings import Settings

_OF_THE_TARGET = ("rescale_target", "saturate_target")
_IDLE_WITH = {
    ("known_objects", True): _OF_THE_TARGET,
    ("saturate_target", True): ("rescale_target",),
    ("entropy_coef", 0): ("entropy_delay",),
    ("noise_start", 0): ("noise_rate", "noise_target"),
    ("noise_rate", 1): ("noise_target",),
    ("gamma", 0): ("polyak", "clip_values"),
    ("state_learning_rate", 0): ("entropy_coef", "entropy_delay", "state_saturation_coef"),
    ("attention_learning_rate", 0): (
        *("attention_value_coef", "background_weight", "known_objects"),
        *_OF_THE_TARGET,
    ),
}


class _Control(Family[Task]):
    study, title, command, table = "april", "control", "april", "CONTROL"
    methods, default_method = METHODS, "april"
    presets, paper_preset = PRESETS, "as-written"
    configs = (ReplayConfig, TaskConfig, VideoSetConfig, AttentionConfig, NetworkConfig)
    env_help = f"A control task: {', '.join(BUILT_IN)}."
    examples = tuple(TASKS.values())

    def names(self) -> Collection[str]:
        return BUILT_IN

    def find(self, env: object) -> Task | None:
        return env if isinstance(env, Task) else BUILT_IN.get(match(env, BUILT_IN) or "")

    def stored_environment(self, recorded: SettingValues) -> Task | None:
        """A user's task may have the name of one of dm_control's, but records no action repeat."""
        task = super().stored_environment(recorded)
        return None if isinstance(task, SuiteTask) and "action_repeat" not in recorded else task

    def preset_values(self, environment: Task, preset: str) -> Values:
        return preset_values(environment, preset)

    def refuse_idle(self, environment: Task, values: Values, given: Values) -> None:
        refuse_idle(values, given, _IDLE_WITH)
        if "clip_values" in given and not any(map(math.isfinite, environment.value_range)):
            raise InputError(
                f"--clip-values does not apply to --env {environment.name}, which has no "
                "value_range to clip to"
            )

    def complete(self, environment: Task, values: Values, given: Values) -> Values:
        values = for_fine_tuning(annealing_to_the_end(values, given), given)
        if values.get("videos") and not environment.has_backdrop:
            raise InputError(
                f"--videos does not apply to --env {environment.name}. Clips replace the sky and "
                "the floor of a MuJoCo task."
            )
        if values.get("videos"):
            return values
        if "video_frames" in given:
            raise InputError("--video-frames does not apply without --videos")
        return {name: value for name, value in values.items() if name != "video_frames"}

    def record(self, environment: Task, values: Values) -> SettingValues:
        """The videos count by what they hold, so their folder may move."""
        folder = config_from(VideoSetConfig, values).videos
        facts: Values = {"videos": folder and survey(folder).fingerprint}
        if isinstance(environment, SuiteTask):
            facts = {**facts, "action_repeat": environment.action_repeat}
        return super().record(environment, {**values, **facts})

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
        """The paper has no image size for other tasks, and a test set changes no learning."""
        paper = super().paper_values(environment, method, values)
        free = {"videos", "video_frames", *(() if environment.name in TASKS else ["image_size"])}
        return {name: value for name, value in paper.items() if name not in free}

    def run_name(self, values: Values) -> str:
        """`full` has no suffix, though it is neither the default preset nor the paper's."""
        preset = "" if values["preset"] == "full" else f"-{values['preset']}"
        return f"{values['algo']}{preset}" + ("-shift" if values.get("random_shift") else "")


CONTROL = _Control()
