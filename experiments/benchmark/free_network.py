"""The whole trainer with a network that costs nothing, which leaves only the host's work."""

from dataclasses import replace

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from experiments.benchmark.isolation import Result
from experiments.benchmark.measurements import whole_trainer
from jaxrl_apdac.networks.impala import ActorCritic
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.settings import Settings


class _Blind(nn.Module):
    """Gives the same logits and value for every frame. It starts as uniform random play."""

    num_actions: int

    @nn.compact
    def __call__(self, frames: Array) -> tuple[Array, Array]:
        outputs = self.param("outputs", nn.initializers.zeros, (1, self.num_actions + 1))
        rows = jnp.broadcast_to(outputs, (len(frames), self.num_actions + 1))
        return rows[:, :-1], rows[:, -1]


def trainer_with_free_network(name: str, settings: Settings[str], execution: Execution) -> Result:
    """Frames are still uploaded and stored, and the run still evaluates, logs and saves."""

    def blind(config: object, standard: ActorCritic) -> _Blind:
        return _Blind(standard.num_actions)

    method = settings.method.derive("free", network=blind)
    return whole_trainer(name, replace(settings, method=method), execution)
