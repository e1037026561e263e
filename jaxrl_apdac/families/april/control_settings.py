"""The settings and presets of the control tasks: the built-in ones, and any `Task` of a user's."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from jaxrl_apdac.base.checks import match
from jaxrl_apdac.base.config import Config, Count, Fraction, Range, Values, config_from
from jaxrl_apdac.base.interface import InputError, SettingError
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.envs.control.suite import SuiteTask
from jaxrl_apdac.envs.control.task import Task
from jaxrl_apdac.envs.control.tasks import BUILT_IN, TASKS
from jaxrl_apdac.envs.videos.listing import survey
from jaxrl_apdac.families.april.settings import (
    AttentionConfig,
    ReplayConfig,
    annealing_to_the_end,
    check_layers,
    check_replay,
    for_fine_tuning,
    refuse_idle,
    widths,
)
from jaxrl_apdac.families.family import Family
from jaxrl_apdac.families.methods import CONTROL_METHODS
from jaxrl_apdac.runs.records import SettingValues
from jaxrl_apdac.training.settings import Settings

PRESETS: dict[str, Values] = {
    "lean": {
        "steps": 300_000,
        "anneal_steps": 330_000,
        "eval_every": 30_000,
        "batch_size": 32,
        "polyak": 0.99,
        "state_learning_rate": 3e-4,
        "state_saturation_coef": 0.01,
        "entropy_delay": 3_000,
        "image_size": 40,
        "mask_channel": True,
        "actor_layers": "16x4/2,32x3/2,32x3/2",
        "actor_hidden": "256",
        "actor_learning_rate": 1e-3,
        "attention_layers": "16x4/2,16x3,16x3",
        "attention_learning_rate": 6e-3,
    },
    "full": {"steps": 1_000_000},
    # The paper's values, without any of our fixes.
    "as-written": {
        "steps": 200_000,
        "num_envs": 16,
        "warmup_steps": 960,
        "replay_size": 10_000,
        "gamma": 0.99,
        "clip_values": False,
        "scale_attention": False,
        "entropy_delay": 0,
        "centre_images": False,
        "saturation_coef": 0.0,
        "local_norm": False,
        "attention_learning_rate": 1e-4,
        "rescale_target": False,
    },
    "small": {
        "steps": 250_000,
        "batch_size": 32,
        "polyak": 0.998,
        "entropy_delay": 3_000,
        "image_size": 40,
        "actor_layers": "16x4/2,16x3/2,16x3",
        "actor_hidden": "128",
        "actor_learning_rate": 3e-4,
        "attention_layers": "16x4/2,16x3,16x3",
        "attention_learning_rate": 3e-3,
    },
    # It changes the values that `lean` has for the task.
    "strong": {"known_objects": True, "entropy_coef": 0.0},
}
_LEAN_JACO: Values = {
    "steps": 200_000,
    "anneal_steps": 200_000,
    "updates": 150,
    "batch_size": 16,
    "replay_size": 30_000,
    # A saturated target darkens a distractor only well below its even share. At 0.02 the attention
    # leaves the target too.
    "entropy_coef": 0.007,
    "saturate_target": True,
    "background_weight": 10.0,
    "image_size": 96,
    "actor_layers": "16x4/4,32x3/2,32x3/2",
    "actor_hidden": "256,256",
    "attention_layers": "16x4/2,16x4/2,16x3,16x3",
    "attention_learning_rate": 1e-2,
}
_LEAN_SUITE: Values = {
    "steps": 500_000,
    "anneal_steps": 520_000,
    "eval_every": 50_000,
    "saturate_target": True,
    "background_weight": 10.0,
    "image_size": 48,
    "actor_learning_rate": 5e-4,
}
_IMITATION: Values = {
    "steps": 400_000,
    "anneal_steps": 410_000,
    "eval_every": 50_000,
    "updates": 100,
    "batch_size": 128,
    "imitation_batch": 16,
    "silhouettes": True,
    "attention_optimizer": "soap",
    "critic_hidden": "256,256",
    "state_hidden": "256,256",
    "state_learning_rate": 5e-4,
    "actor_hidden": "256,256",
    "actor_learning_rate": 1e-3,
}
_PAPERS_WALKER: Values = {
    "replay_size": 200_000,
    "critic_hidden": "400,300",
    "actor_layers": "18x8/2,32x5,16x3,4x3",
}
_LIKE_A_CAMERA: Values = {"clutter": 0.6, "blur": 0.8}
_LONG_EPISODES: Values = {"gamma": 0.99, "replay_size": 200_000}
_BY_TASK: dict[tuple[str, str], Values] = {
    ("full", "walker"): _LONG_EPISODES,
    ("small", "walker"): _LONG_EPISODES,
    ("small", "navworld"): {"object_radius": 0.22},
    ("small", "jaco"): {"image_size": 48},
    ("lean", "navworld"): {"object_radius": 0.22},
    ("lean", "jaco"): _LEAN_JACO,
    ("lean", "walker"): {**_LONG_EPISODES, "return_steps": 3},
    ("lean", "suite"): _LEAN_SUITE,
    # Cartpole repeats an action eight times, so a few steps look far enough ahead.
    ("lean", "cartpole-balance"): {"gamma": 0.95},
    ("lean", "cartpole-swingup"): {"gamma": 0.95},
    ("strong", "navworld"): {
        "steps": 450_000,
        "anneal_steps": 480_000,
        "attention_layers": "32x4/2,32x3,32x3",  # `known_objects` helps only with this width
    },
    ("strong", "jaco"): {
        "steps": 450_000,
        "anneal_steps": 450_000,
        "updates": 100,
        "image_size": 128,  # at 96, the mask takes the target for a distractor
        **_LIKE_A_CAMERA,
    },
    ("strong", "walker"): {
        "steps": 600_000,
        "anneal_steps": 600_000,
        "background_weight": 10.0,
        "clutter": 0.6,
    },
    # On Walker2D, imitation scores less than half as much as a critic of the pixel agent's own.
    ("strong", "suite"): _IMITATION,
    ("strong", "cheetah-run"): {"blur": 0.8},
    # With less noise, more seeds settle for a spinner that bounces back off the finger.
    ("strong", "finger-spin"): {
        "steps": 500_000,
        "anneal_steps": 510_000,
        "noise_start": 0.2,
        "noise_rate": 1.005,  # so slow that the noise falls for most of the run
        "return_steps": 1,  # A longer sum would count the cost of that noise.
    },
    ("strong", "own"): _LIKE_A_CAMERA,
}
_CURVE_STEPS = 1000  # for each seed and set, which keeps the curves a small share of a run
_OF_THE_TARGET = ("rescale_target", "saturate_target")
_IDLE_WITH = {
    ("known_objects", True): _OF_THE_TARGET,
    ("saturate_target", True): ("rescale_target",),
    ("silhouettes", True): ("mask_channel",),
    ("entropy_coef", 0): ("entropy_delay",),
    ("noise_start", 0): ("noise_rate", "noise_target"),
    ("noise_rate", 1): ("noise_target",),
    ("gamma", 0): ("polyak", "clip_values"),
    ("state_learning_rate", 0): ("entropy_coef", "entropy_delay", "state_saturation_coef"),
    ("attention_learning_rate", 0): (
        *("attention_value_coef", "background_weight", "known_objects", "attention_optimizer"),
        *_OF_THE_TARGET,
    ),
}


@dataclass(frozen=True, kw_only=True)
class TaskConfig(Config):
    """The task"""

    image_size: Count | None = None
    """The height and width of the images, in pixels."""
    object_radius: Annotated[float, Range(0, 1, above=True)] | None = None
    """The circumradius of NavWorld's objects."""
    clip_values: bool = True
    """Clip the critic's estimate of the next step's value to the returns that the task can give."""
    clutter: Fraction = 0.0
    """The share of training in which generated, moving clutter replaces a MuJoCo sky and floor."""
    blur: Fraction = 0.0
    """The share of training in which a MuJoCo scene's edges are softened, as a camera's are."""


@dataclass(frozen=True, kw_only=True)
class VideoSetConfig(Config):
    """The task"""

    videos: Path | None = None
    """A folder of your own clips. It adds the test set video, where they replace sky and floor."""
    video_frames: Annotated[int, Range(2)] = 30_000
    """The most frames to take from those clips, at 30 kB each."""


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """The networks"""

    critic_hidden: str = "64,64"
    """The widths of each critic's hidden layers."""
    state_hidden: str = "256"
    """The widths of the hidden layers of the state agent's attention, and of its actor."""
    scale_attention: bool = True
    """Multiply the state's softmax attention by the state's size."""
    centre_images: bool = True
    """Subtract each image's median colour."""
    mask_channel: bool = False
    """Give the pixel actor the mask as a further channel, beside the masked image."""
    silhouettes: bool = False
    """Mask each stacked frame alone, and give the pixel actor those masks in place of the image."""
    actor_layers: str = "18x7,32x5,32x3"
    """The pixel actor's convolutions, written like --attention-layers."""
    actor_hidden: str = "256"
    """The widths of the dense layers after them."""


def preset_values(task: Task, preset: str) -> Values:
    values = {
        "image_size": task.image_size,
        "object_radius": task.object_radius,
        "curve_episodes": max(_CURVE_STEPS // task.time_limit, 5),
        **(_PAPERS_WALKER if task.name == "walker" else {}),
        **(preset_values(task, "lean") if preset == "strong" else {}),
        **PRESETS[preset],
    }
    if (preset, task.name) == ("as-written", "walker"):
        values |= {**_PAPERS_WALKER, "steps": 1_000_000}
    for kind in _kinds(task):
        values |= _BY_TASK.get((preset, kind), {})
    values |= {} if task.has_backdrop else {"clutter": 0.0, "blur": 0.0}
    return values | ({"image_size": task.image_size} if task.image_shape else {})


def _kinds(task: Task) -> list[str]:
    """The names under which `_BY_TASK` has values for a task. Later ones override earlier ones."""
    if task.name in TASKS:
        return [task.name]
    # Any other task takes the values of the paper's task whose episodes are more like its own.
    like = "jaco" if task.time_limit <= 50 else "walker"
    return [like, "suite", task.name] if isinstance(task, SuiteTask) else [like, "own"]


class _Control(Family[Task]):
    name, title, command, table = "april", "control", "april", "CONTROL"
    methods, default_method = CONTROL_METHODS, "april"
    presets, paper_preset = PRESETS, "as-written"
    configs = (ReplayConfig, TaskConfig, VideoSetConfig, AttentionConfig, NetworkConfig)
    env_help = f"A control task: {', '.join(BUILT_IN)}."
    builder = "jaxrl_apdac.families.april.control:build"
    player = "jaxrl_apdac.families.april.control:player"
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
        for name in ("clutter", "blur"):
            if values.get(name) and not task.has_backdrop:
                raise InputError(f"--{name} does not apply to --env {task.name}, which has no sky")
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
