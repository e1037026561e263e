"""How an agent's metrics join the trainers' own in a row of `metrics.jsonl`."""

import math

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_apdac.base.interface import Metrics, Tree
from jaxrl_apdac.ops.attention import REGIONS
from jaxrl_apdac.runs.records import Row

_SETS = ("train", "test", "inter", "ext-4", "ext-8", "video", "explore")
TRAINERS_METRICS = {
    *("step", "weight_norm", "speed/steps_per_second_per_seed"),
    *(f"{agent}{name}/return" for agent in ("", "state/") for name in _SETS),
    *(f"{name}/{what}" for name in ("train", "explore") for what in ("episodes", "episode_length")),
    *(f"attention/{region}" for region in REGIONS),
}
"""The names that an agent's metrics may not have."""


def weight_norm(policy: Tree) -> Array:
    leaves = [x for x in jax.tree.leaves(policy) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.asarray(optax.tree.norm(leaves))


def metrics_row(metrics: Metrics) -> Row:
    """A metric that is not finite is left out, as the mean of no samples has no value.

    Only the norm of the weights stays, and stops its seed. Every diverged loss ends up there.
    """
    row = {name: float(value) for name, value in metrics.items()}
    return {name: x for name, x in row.items() if math.isfinite(x) or name == "weight_norm"}
