"""APRiL's variants, and the values that each preset gives their settings."""

from jaxrl_apdac.envs.control.tasks import TASKS, Task
from jaxrl_apdac.runs.records import Record

# The paper's values, and ours where it is silent, by the part of the method that they belong to.
_PARTS: dict[str, Record] = {
    "shared": {
        "num_envs": 16,
        "rollout_steps": 6,
        "updates": 50,
        "warmup_steps": 960,
        "replay_size": 10_000,
        "batch_size": 64,
        "gamma": 0.99,
        "polyak": 0.999,
        "clip_values": False,
        "adam_b1": 0.9,
        "adam_b2": 0.999,
        "adam_eps": 1e-8,
        "noise_start": 0.1,
        "noise_target": 0.1,
        "noise_rate": 1.01,
        "critic_hidden": "64,64",
        "critic_learning_rate": 1e-3,
    },
    "state agent": {
        "state_hidden": "256",
        "state_learning_rate": 1e-4,
        "state_saturation_coef": 0.0,
        "scale_attention": False,
        "entropy_coef": 0.0008,
        "entropy_delay": 0,
    },
    "pixel agent": {
        "image_size": None,
        "object_radius": None,
        "centre_images": False,
        "random_shift": 0,
        "actor_layers": "18x7,32x5,32x3",
        "actor_hidden": "256",
        "actor_learning_rate": 1e-4,
        "saturation_coef": 0.0,
    },
    "pixel attention": {
        "attention_layers": "32x8,32x5,64x3",
        "local_norm": False,
        "attention_learning_rate": 1e-4,
        "attention_value_coef": 1.0,
    },
    "taught attention": {"rescale_target": False},
}
_PAPER_WALKER = {
    "replay_size": 200_000,
    "critic_hidden": "400,300",
    "actor_layers": "18x8/2,32x5,16x3,4x3",
}

_BOTH = ("shared", "state agent", "pixel agent", "pixel attention")
ALGORITHMS = {
    "april": (*_BOTH, "taught attention"),
    "no-sup": _BOTH,
    "no-share": (*_BOTH, "taught attention"),
    "no-back": _BOTH,
    "baseline": ("shared", "pixel agent"),
    "state": ("shared", "state agent"),
}

_FIXES = {
    "clip_values": True,
    "scale_attention": True,
    "rescale_target": True,
    "centre_images": True,
    "local_norm": True,
    "saturation_coef": 0.01,
    "gamma": 0.9,
    "num_envs": 128,
    "warmup_steps": 7_680,
    "replay_size": 50_000,
}
_FULL = _FIXES | {"entropy_delay": 7_500, "attention_learning_rate": 1e-3}
_SMALL = _FIXES | {
    "batch_size": 32,
    "polyak": 0.998,
    "entropy_delay": 3_000,
    "image_size": 40,
    "actor_layers": "16x4/2,16x3/2,16x3",
    "actor_hidden": "128",
    "actor_learning_rate": 3e-4,
    "attention_layers": "16x4/2,16x3,16x3",
    "attention_learning_rate": 3e-3,
}
_LONG_EPISODES = {"gamma": 0.99, "replay_size": 200_000}
PRESETS: dict[str, dict[str, Record]] = {
    "full": {"navworld": _FULL, "jaco": _FULL, "walker": _FULL | _LONG_EPISODES},
    "as-written": {"navworld": {}, "jaco": {}, "walker": {}},
    "small": {
        "navworld": _SMALL | {"object_radius": 0.22},
        "jaco": _SMALL | {"image_size": 48},
        "walker": _SMALL | _LONG_EPISODES,
    },
}
_STEPS = {"full": 1_000_000, "as-written": 200_000, "small": 250_000}


def defaults(env: str | Task, algo: str, preset: str) -> Record:
    """A value for each setting that applies to this task and variant, and for no other."""
    task = TASKS[env] if isinstance(env, str) else env
    own = {name: value for part in ALGORITHMS[algo] for name, value in _PARTS[part].items()}
    changes: Record = {"image_size": task.image_size, "object_radius": task.object_radius}
    changes |= _PAPER_WALKER if task.name == "walker" else {}
    # A user's task takes the values of the built-in one whose episodes are more like its own.
    like = task.name if task.name in TASKS else "jaco" if task.time_limit <= 50 else "walker"
    changes |= PRESETS[preset][like] | ({"image_size": task.image_size} if task.image_shape else {})
    values = {name: changes.get(name, value) for name, value in own.items()}
    return {name: value for name, value in values.items() if value is not None}


def default_steps(env: str, preset: str) -> int:
    return 1_000_000 if (env, preset) == ("walker", "as-written") else _STEPS[preset]
