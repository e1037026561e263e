"""How each preset differs from the declared defaults, which are those of `full` on NavWorld."""

from jaxrl_apdac.config import Values
from jaxrl_apdac.envs.control.suite.tasks import SuiteTask
from jaxrl_apdac.envs.control.tasks import TASKS, Task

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
_PAPERS_WALKER: Values = {
    "replay_size": 200_000,
    "critic_hidden": "400,300",
    "actor_layers": "18x8/2,32x5,16x3,4x3",
}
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
        "attention_layers": "32x4/2,32x3,32x3",
    },
    ("strong", "jaco"): {
        "steps": 450_000,
        "anneal_steps": 450_000,
        "updates": 100,
        "image_size": 128,
    },
    ("strong", "walker"): {"steps": 600_000, "anneal_steps": 600_000},
}
_CURVE_STEPS = 1000  # for each seed and set, which keeps the curves a small share of a run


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
    return values | ({"image_size": task.image_size} if task.image_shape else {})


def _kinds(task: Task) -> list[str]:
    """The names under which `_BY_TASK` has values for a task. Later ones override earlier ones."""
    if task.name in TASKS:
        return [task.name]
    # Any other task takes the values of the paper's task whose episodes are more like its own.
    like = "jaco" if task.time_limit <= 50 else "walker"
    return [like, "suite", task.name] if isinstance(task, SuiteTask) else [like]
