"""A user's file of methods and environments."""

from dataclasses import dataclass
from functools import partial

import flax.linen as nn
from gymnasium.wrappers import TimeLimit

from jaxrl_apdac import PPOConfig, environments, losses, methods, ppo
from tests import own_envs


@dataclass(frozen=True, kw_only=True)
class SmallConfig(PPOConfig):
    hidden: int = 4
    """Units of the only hidden layer."""
    noise_coef: float = 0.0
    num_envs: int = 2


class Small(nn.Module):
    hidden: int
    num_actions: int
    activation: str = "relu"

    @nn.compact
    def __call__(self, frames):
        x = nn.Dense(self.hidden)(frames.reshape(len(frames), -1) / 255)
        x = getattr(nn, self.activation)(x)
        return nn.Dense(self.num_actions)(x), nn.Dense(1)(x)


def objective(config, predict, batch, key):
    total, metrics = losses.ppo_loss(config, predict(batch["obs"]), batch)
    return total, metrics | {"noise_coef": config.noise_coef}


def small_method(activation="relu", **changes):
    parts = {
        "label": "Small <net>",
        "config": SmallConfig,
        "network": lambda config, standard: Small(config.hidden, standard.num_actions, activation),
        "agent": partial(ppo, objective=objective),
        "defaults": {"rollout_steps": 4, "minibatches": 1},
    }
    return methods.apdac.derive("small", **parts | changes)


small = small_method()
smooth = small_method("tanh")


def dial():
    return TimeLimit(own_envs.Dial(), 9)


class PixelWise(nn.Module):
    @nn.compact
    def __call__(self, frames):
        return nn.sigmoid(nn.Dense(1)(frames / 255))[..., 0]


pixelwise = methods.april.derive(
    "pixelwise", network=lambda config, standard: standard._replace(pixel_attention=PixelWise())
)
labelled = environments.gymnasium_task(
    lambda: TimeLimit(own_envs.Labelled(), 4), [[1, 1]], name="dial"
)
