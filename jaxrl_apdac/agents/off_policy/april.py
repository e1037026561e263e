"""APRiL for continuous actions, from its settings and networks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import flax.linen as nn
import numpy as np
import optax
from numpy.typing import ArrayLike

from jaxrl_apdac.agents.off_policy.ddpg import DDPG
from jaxrl_apdac.agents.off_policy.ddpg_pair import AprilState, Pair, Teacher, ddpg_pair
from jaxrl_apdac.agents.off_policy.pair import (
    Annealing,
    Batches,
    PairConfig,
    Teaching,
    check_teaching,
)
from jaxrl_apdac.agents.optimizer import adam
from jaxrl_apdac.config import CountFromZero, NonNegative, Range
from jaxrl_apdac.interface import Agent, EnvSpec, InputError
from jaxrl_apdac.networks.control import Actor, Critic, StateAttention


@dataclass(frozen=True, kw_only=True)
class AprilConfig(PairConfig):
    """The defaults are those of `--preset full` on NavWorld, but for `value_range`."""

    gamma: float = 0.9
    warmup_steps: int = 7_680
    attention_learning_rate: float = 1e-3
    value_range: tuple[float, float] = (-math.inf, math.inf)
    """The critic's estimate of the next step's value is clipped to this range."""
    critic_learning_rate: NonNegative = 1e-3
    """Adam's step size for the critics."""
    state_learning_rate: NonNegative = 1e-4
    """Adam's step size for the state agent's attention and actor."""
    actor_learning_rate: NonNegative = 1e-4
    """Adam's step size for the pixel actor."""
    noise_start: NonNegative = 0.1
    """The first standard deviation of the exploration noise on an actor's weights."""
    noise_target: NonNegative = 0.1
    """The root-mean-square change in the actions that this noise aims for."""
    noise_rate: Annotated[float, Range(1)] = 1.01
    """The factor by which the noise grows or shrinks in each iteration."""
    saturation_coef: NonNegative = 0.01
    """Weight of the cost on the pixel actor's squared output before tanh (lambda)."""
    state_saturation_coef: NonNegative = 0.0
    """Weight of the same cost for the state actor."""
    entropy_coef: NonNegative = 0.0008
    """Weight of the entropy loss on the state's attention (beta)."""
    entropy_delay: CountFromZero = 7_500
    """How many updates pass before that loss applies."""
    rescale_target: bool = True
    """Divide the objects' weights in the attention target by the largest."""
    random_shift: CountFromZero = 0
    """Shift replayed images by up to this many pixels; 0 turns it off."""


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
    rate = config.actor_learning_rate if "pixel" in learners else config.state_learning_rate
    annealing = Annealing(config, None if optimizer else rate)
    return ddpg_pair(
        Pair(learners=learners, teacher=taught_by, annealing=annealing, **values), spec
    )


def _learner(
    config: AprilConfig,
    name: str,
    actor: Actor,
    critic: nn.Module,
    optimizer: optax.GradientTransformation | None,
) -> DDPG:
    pixel = name == "pixel"
    rates = {
        "actor": config.actor_learning_rate if pixel else config.state_learning_rate,
        "attention": config.attention_learning_rate if pixel else config.state_learning_rate,
        "critic": config.critic_learning_rate,
    }
    shared = ("gamma", "polyak", "value_range", "noise_start", "noise_target", "noise_rate")
    return DDPG(
        policy=actor,
        critic=critic,
        optimizers={part: optimizer or adam(config, rate) for part, rate in rates.items()},
        saturation_coef=config.saturation_coef if pixel else config.state_saturation_coef,
        attention_value_coef=config.attention_value_coef if pixel else 1.0,
        **{setting: getattr(config, setting) for setting in shared},
    )
