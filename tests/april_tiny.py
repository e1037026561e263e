"""APRiL at sizes that compile and run in seconds."""

from jaxrl_apdac.base.checks import flag
from jaxrl_apdac.families.april.control_settings import CONTROL

SIZES = {
    "num_envs": 4,
    "rollout_steps": 6,
    "updates": 2,
    "warmup_steps": 48,
    "replay_size": 120,
    "batch_size": 4,
    "critic_hidden": "8",
    "state_hidden": "8",
    "entropy_delay": 3,
    "image_size": 12,
    "actor_layers": "3x3/2",
    "actor_hidden": "8",
    "attention_layers": "3x3",
}


def tiny(algo="april", env="navworld", **changes):
    applies = CONTROL.declared(CONTROL.method(algo))
    values = {name: value for name, value in SIZES.items() if name in applies}
    return CONTROL.resolve(env, algo, preset="small", **values | changes)


def tiny_flags(algo="april", env="navworld", **changes):
    recorded = tiny(algo, env, **changes).recorded
    left_out = ("action_repeat", "mask_channel")  # --silhouettes would refuse the second
    values = {name: value for name, value in recorded.items() if name not in left_out}
    return [word for name, value in values.items() for word in (flag(name), str(value))]
