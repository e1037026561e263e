"""Atari runs at sizes that compile and play in seconds."""

from jaxrl_apdac.base.checks import flag
from jaxrl_apdac.families.april.atari_settings import ATARI

_TINY = {"env": "pong", "preset": "small", "num_envs": 2, "rollout_steps": 4, "updates": 2}
_TINY |= {"warmup_steps": 8, "replay_size": 40, "batch_size": 2, "time_limit": 6}
_TINY |= {"q_layers": "2x4/4", "q_hidden": "4", "attention_layers": "2x2/2"}


def values(algo="april", **changes):
    omitted = ATARI.method(algo).omits
    return {k: v for k, v in _TINY.items() if k not in omitted} | {"algo": algo} | changes


def tiny(algo="april", **changes):
    return ATARI.resolve(**values(algo, **changes))


def tiny_flags(algo="april", **changes):
    return [f"{flag(name)}={value}" for name, value in values(algo, **changes).items()]
