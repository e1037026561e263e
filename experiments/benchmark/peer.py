"""The peer: Stable-Baselines3's PPO with our settings and games, and the same networks."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import nn

from experiments.benchmark.isolation import Result, peak_host_bytes
from jaxrl_apdac.agents.ppo import PPOConfig
from jaxrl_apdac.envs.procgen import SPEC
from jaxrl_apdac.families.ppo.build import procgen_games
from jaxrl_apdac.families.ppo.settings import RolloutConfig
from jaxrl_apdac.training.seeds import streams_for
from jaxrl_apdac.training.settings import Settings


def train_peer(
    settings: Settings[str],
    iterations: int,
    threads: int,
    wait_for_others: Callable[[], object],
    network: str,
) -> Result:
    """It neither evaluates nor saves."""
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    config, steps = settings.section(PPOConfig), settings.section(RolloutConfig).rollout_steps
    samples = config.num_envs * steps
    games = VecNormalize(
        _Games(settings, threads),
        norm_obs=False,
        gamma=config.reward_gamma,
        clip_reward=config.reward_clip,
    )
    extractor: dict[str, Any] = {"features_extractor_class": _Trunk}
    if network in _OWN_NETWORKS:
        extractor = {
            "features_extractor_class": _Own,
            "features_extractor_kwargs": {"name": network},
        }
    model = PPO(
        ActorCriticPolicy if network in _OWN_NETWORKS else _Policy,
        games,
        learning_rate=config.learning_rate,
        n_steps=steps,
        batch_size=samples // config.minibatches,
        n_epochs=config.epochs,
        gamma=config.gamma,
        gae_lambda=config.gae_lambda,
        clip_range=config.clip,
        clip_range_vf=config.clip,
        ent_coef=config.entropy_coef,
        vf_coef=config.value_coef,
        max_grad_norm=config.max_grad_norm,
        policy_kwargs=extractor | {"net_arch": [], "ortho_init": False},
    )
    model.learn(samples)
    wait_for_others()
    began = time.perf_counter()
    model.learn(iterations * samples, reset_num_timesteps=False)
    speed = iterations * samples / (time.perf_counter() - began)
    device = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
    parameters = sum(weights.numel() for weights in model.policy.parameters())
    note = f"{parameters:,} parameters, torch {torch.__version__} on {model.device.type}"
    return Result("peer", speed, peak_host_bytes(), device, note)


class _Games(VecEnv):
    def __init__(self, settings: Settings[str], threads: int) -> None:
        streams = streams_for(0, "train", 0, settings.section(PPOConfig).num_envs)
        self._env = procgen_games(settings, threads).training(streams)
        frames = gymnasium.spaces.Box(0, 255, SPEC.obs.shape, np.uint8)
        super().__init__(len(streams), frames, gymnasium.spaces.Discrete(SPEC.num_actions))

    def reset(self) -> Any:
        return self._env.reset().obs

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        now = self._env.step(self._actions)
        return now.obs, now.reward, now.terminated | now.truncated, [{} for _ in now.reward]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[None]:
        return [None] * int(self.num_envs)

    def _unused(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    close = set_attr = env_method = env_is_wrapped = _unused


class _Gate(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.down = nn.Linear(channels, channels // 8, bias=False)
        self.up = nn.Linear(channels // 8, channels, bias=False)

    def forward(self, x: Any) -> Any:
        return x * self.up(self.down(x.mean((2, 3))).relu()).sigmoid()[..., None, None]


class _Residual(nn.Module):
    def __init__(self, channels: int, gate: Any) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.body = nn.Sequential(first, nn.ReLU(inplace=True), second, gate(channels))

    def forward(self, x: Any) -> Any:
        x = x.relu()
        return x + self.body(x)


def _stage(inputs: int, channels: int, gate: Any = nn.Identity) -> Any:
    return nn.Sequential(
        *(gate(inputs), nn.Conv2d(inputs, channels, 3, padding=1), gate(channels)),
        *(nn.MaxPool2d(3, 2, 1), _Residual(channels, gate), _Residual(channels, gate)),
    )


class _Trunk(BaseFeaturesExtractor):
    def __init__(self, observation_space: Any) -> None:
        super().__init__(observation_space, 32 * 16 * 16)
        self.stages = nn.Sequential(_stage(3, 16), _stage(16, 32))

    def forward(self, frames: Any) -> Any:
        return self.stages(frames.contiguous(memory_format=torch.channels_last))


class _Branches(nn.Module):
    latent_dim_pi = latent_dim_vf = 256

    def __init__(self) -> None:
        super().__init__()
        self.forward_actor, self.forward_critic = (
            nn.Sequential(
                _stage(32, 32, _Gate), nn.ReLU(), nn.Flatten(), nn.Linear(2048, 256), nn.ReLU()
            )
            for _ in range(2)
        )

    def forward(self, x: Any) -> Any:
        return self.forward_actor(x), self.forward_critic(x)


class _Policy(ActorCriticPolicy):
    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = _Branches()


def _depthwise(channels: int, size: int, outputs: int) -> list[Any]:
    each = nn.Conv2d(channels, channels, size, 2, size // 2, groups=channels)
    return [each, nn.Conv2d(channels, outputs, 1), nn.ReLU()]


_OWN_NETWORKS: dict[str, Callable[[], tuple[list[Any], int]]] = {
    "plain IMPALA": lambda: ([_stage(3, 16), _stage(16, 32), _stage(32, 32), nn.ReLU()], 256),
    "Nature CNN": lambda: (
        [
            layer
            for sizes in ((3, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1))
            for layer in (nn.Conv2d(*sizes), nn.ReLU())
        ],
        512,
    ),
    "depthwise": lambda: (
        [
            *(nn.Conv2d(3, 24, 5, 2, 2), nn.ReLU()),
            *(*_depthwise(24, 3, 48), *_depthwise(48, 5, 96), nn.AvgPool2d(2)),
        ],
        256,
    ),
    "NNX": lambda: (
        [
            layer
            for widths in ((3, 32), (32, 64), (64, 64))
            for layer in (nn.Conv2d(*widths, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        ],
        256,
    ),
}
"""The layers of each network in `own_networks.py`, and the units of its dense layer."""


class _Own(BaseFeaturesExtractor):
    def __init__(self, observation_space: Any, name: str) -> None:
        layers, units = _OWN_NETWORKS[name]()
        super().__init__(observation_space, units)
        self.body = nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(units), nn.ReLU())
        self.body(torch.zeros(1, *observation_space.shape))

    def forward(self, frames: Any) -> Any:
        return self.body(frames.contiguous(memory_format=torch.channels_last))
