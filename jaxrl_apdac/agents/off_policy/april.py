"""APRiL for continuous actions, from its settings and networks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple

import flax.linen as nn
import numpy as np
import optax
from numpy.typing import ArrayLike

from jaxrl_apdac.agents.off_policy.ddpg import DDPG
from jaxrl_apdac.agents.off_policy.ddpg_pair import AprilState, Pair, Teacher, ddpg_pair
from jaxrl_apdac.agents.off_policy.pair import Batches, Teaching, check_teaching
from jaxrl_apdac.checks import check_range
from jaxrl_apdac.interface import Agent, EnvSpec, InputError
from jaxrl_apdac.networks.control import Actor, Critic, StateAttention


@dataclass(frozen=True, kw_only=True)
class AprilConfig:
    """The defaults are those of `--preset full` on NavWorld, but for `value_range`."""

    gamma: float = 0.9
    polyak: float = 0.999
    value_range: tuple[float, float] = (-math.inf, math.inf)
    """The bootstrap is clipped to it."""
    critic_learning_rate: float = 1e-3
    state_learning_rate: float = 1e-4
    actor_learning_rate: float = 1e-4
    attention_learning_rate: float = 1e-3
    adam_b1: float = 0.9
    adam_b2: float = 0.999
    adam_eps: float = 1e-8
    noise_start: float = 0.1
    noise_target: float = 0.1
    noise_rate: float = 1.01
    saturation_coef: float = 0.01
    state_saturation_coef: float = 0.0
    attention_value_coef: float = 1.0
    entropy_coef: float = 0.0008
    entropy_delay: int = 7_500
    rescale_target: bool = True
    random_shift: int = 0
    warmup_steps: int = 7_680
    """Every action is random until `observe` has seen this many steps."""

    def __post_init__(self) -> None:
        check_range(self, "gamma polyak", 0, 1)
        check_range(self, "entropy_delay random_shift warmup_steps", 0, 2**31 - 1)
        check_range(self, "noise_rate", 1)
        weights = [f.name for f in fields(self) if f.name.endswith(("_coef", "_learning_rate"))]
        check_range(self, " ".join([*weights, "noise_start", "noise_target"]), 0)


class AprilNetworks(NamedTuple):
    """An agent takes part if it has an actor. Each has a critic of its own."""

    pixel_actor: nn.Module | None = None
    """(uint8 images, their attention or None) -> actions before tanh."""
    pixel_attention: nn.Module | None = None
    """(uint8 images) -> (batch, height, width), from 0 to 1."""
    state_actor: nn.Module | None = None
    """(normalised states, their attention) -> actions before tanh."""
    state_attention: nn.Module = StateAttention()
    """(normalised states) -> weights of the same shape, which sum to 1."""
    critic: nn.Module = Critic()
    """(normalised states, actions) -> (batch,)."""


def april(
    config: AprilConfig,
    networks: AprilNetworks,
    spec: EnvSpec,
    object_matrix: ArrayLike | None = None,
    *,
    teacher: Teaching = "attention",
    distractors: int = 0,
    optimizer: optax.GradientTransformation | None = None,
) -> Agent[AprilState, Batches]:
    """APRiL, or with one actor its asymmetric baseline or its state agent.

    Observations are dictionaries of `state`, `image` and `labels`. Row i of `object_matrix` marks
    the state entries of label i + 1; the last `distractors` rows are only logged apart. An
    `optimizer` replaces Adam for every network.
    """
    actors = {
        "state": networks.state_actor and Actor(networks.state_actor, networks.state_attention),
        "pixel": networks.pixel_actor and Actor(networks.pixel_actor, networks.pixel_attention),
    }
    learners = {
        name: _learner(config, name, actor, networks.critic, optimizer)
        for name, actor in actors.items()
        if actor
    }
    if not learners:
        raise InputError("the networks need a pixel_actor, a state_actor or both")
    if not isinstance(spec.obs, Mapping) or not spec.obs.keys() >= {"state", "image", "labels"}:
        raise InputError(f"spec.obs must hold state, image and labels, got {spec.obs}")
    check_teaching(teacher)
    taught_by = None
    if teacher and len(learners) == 2 and networks.pixel_attention:
        matrix, columns = np.asarray(object_matrix, np.float32), spec.obs["state"].shape
        if matrix.shape[1:] != columns:
            got = None if object_matrix is None else matrix.shape
            raise InputError(f"object_matrix must have shape (objects, {columns[0]}), got {got}")
        taught_by = Teacher(teacher, matrix, len(matrix) - distractors, config.rescale_target)
    shared = ("entropy_coef", "entropy_delay", "warmup_steps", "random_shift")
    values = {name: getattr(config, name) for name in shared}
    return ddpg_pair(Pair(learners=learners, teacher=taught_by, **values), spec)


def _learner(
    config: AprilConfig,
    name: str,
    actor: Actor,
    critic: nn.Module,
    optimizer: optax.GradientTransformation | None,
) -> DDPG:
    pixel, moments = name == "pixel", (config.adam_b1, config.adam_b2, config.adam_eps)
    rates = {
        "actor": config.actor_learning_rate if pixel else config.state_learning_rate,
        "attention": config.attention_learning_rate if pixel else config.state_learning_rate,
        "critic": config.critic_learning_rate,
    }
    shared = ("gamma", "polyak", "value_range", "noise_start", "noise_target", "noise_rate")
    return DDPG(
        policy=actor,
        critic=critic,
        optimizers={part: optimizer or optax.adam(rate, *moments) for part, rate in rates.items()},
        saturation_coef=config.saturation_coef if pixel else config.state_saturation_coef,
        attention_value_coef=config.attention_value_coef if pixel else 1.0,
        **{setting: getattr(config, setting) for setting in shared},
    )
