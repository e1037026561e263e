"""From APRiL's resolved settings to its networks, agent and trainer."""

import math
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import optax

from jaxrl_apdac.agents import pair
from jaxrl_apdac.agents.april import AprilConfig, Teacher, april, policy_weights
from jaxrl_apdac.agents.ddpg import DDPG
from jaxrl_apdac.interface import EnvSpec, VectorEnv
from jaxrl_apdac.networks.control import Actor, Critic
from jaxrl_apdac.ops.replay import Replay
from jaxrl_apdac.policy import AprilNetwork
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.april_settings import AprilSettings
from jaxrl_apdac.training.off_policy import OffPolicy
from jaxrl_apdac.training.tuning import Tuning

UNSEEN = 1
"""The image size for an agent that reads the state, at which drawing costs next to nothing."""


def april_trainer(settings: AprilSettings, tuning: Tuning) -> tuple[AprilNetwork, OffPolicy]:
    values, spec = settings.record(), env_spec(settings)
    network = control_network(settings, tuning)
    config, num_envs = agent_config(settings, network), values["num_envs"]
    replay = Replay(
        obs=spec.obs,
        action=jax.ShapeDtypeStruct((spec.num_actions,), np.float32),
        num_envs=num_envs,
        length=math.ceil(values["replay_size"] / num_envs),
        depths={"state": 1, "labels": 1, "image": settings.task.channels // 3},
    )
    sources = pair.sources(config.learners, num_envs, shared=settings.algo != "no-share")
    cadence = settings.cadence()
    agent, make_env = april(config, spec), env_maker(settings, tuning.threads)
    trainer = OffPolicy(agent, policy_weights, make_env, replay, sources, cadence, tuning.learning)
    return network, trainer


def env_spec(settings: AprilSettings) -> EnvSpec:
    return settings.task.spec(settings.image_size or UNSEEN)


def env_maker(settings: AprilSettings, threads: int) -> Callable[..., VectorEnv]:
    """The task's `make` with the run's view, which keywords can override."""
    size, radius = settings.image_size or UNSEEN, settings.object_radius
    return partial(settings.task.make, image_size=size, object_radius=radius, threads=threads)


def control_network(settings: AprilSettings, tuning: Tuning) -> AprilNetwork:
    return AprilNetwork.build(describe_network(settings), tuning.precision, tuning.kernels)


def describe_network(settings: AprilSettings) -> Record:
    spec = env_spec(settings)
    description: Record = {"kind": "control", "num_actions": spec.num_actions}
    if settings.actor_layers is not None:
        attends = settings.attention_layers is not None
        description["pixel"] = {
            "shape": list(spec.obs["image"].shape),
            "centre": settings.centre_images,
            "layers": settings.layers("actor_layers"),
            "hidden": settings.widths("actor_hidden"),
            "attention": settings.layers("attention_layers") if attends else None,
            "local_norm": settings.local_norm,
        }
    if settings.state_hidden is not None:
        description["state"] = {
            "shape": list(spec.obs["state"].shape),
            "hidden": settings.widths("state_hidden"),
            "scale_attention": settings.scale_attention,
        }
    return description


def agent_config(settings: AprilSettings, network: AprilNetwork) -> AprilConfig:
    values = settings.record()
    return AprilConfig(
        learners={name: _learner(settings, name, actor) for name, actor in network.actors.items()},
        teacher=None if settings.algo == "no-sup" else teacher(settings),
        entropy_coef=values.get("entropy_coef", 0.0),
        entropy_delay=values.get("entropy_delay", 0),
        warmup_steps=values["warmup_steps"],
        random_shift=values.get("random_shift", 0),
    )


def teacher(settings: AprilSettings) -> Teacher | None:
    """What makes the attention target, wherever there are two agents. `no-sup` ignores it."""
    if settings.attention_layers is None:
        return None
    return Teacher(
        kind="every-object" if settings.algo == "no-back" else "attention",
        object_matrix=settings.task.object_matrix,
        task_objects=settings.task.task_objects,
        rescale=settings.rescale_target is not False,
    )


def _learner(settings: AprilSettings, name: str, actor: Actor) -> DDPG:
    values, pixel = settings.record(), name == "pixel"
    adam = partial(optax.adam, b1=settings.adam_b1, b2=settings.adam_b2, eps=settings.adam_eps)
    parts = ["actor", "attention"] if actor.attention else ["actor"]
    rates = {part: values[f"{part if pixel else 'state'}_learning_rate"] for part in parts}
    rates["critic"] = settings.critic_learning_rate
    shared = ("gamma", "polyak", "noise_start", "noise_target", "noise_rate")
    return DDPG(
        policy=actor,
        critic=Critic(tuple(settings.widths("critic_hidden"))),
        optimizers={part: adam(rate) for part, rate in rates.items()},
        value_range=settings.task.value_range if settings.clip_values else (-math.inf, math.inf),
        saturation_coef=values["saturation_coef" if pixel else "state_saturation_coef"],
        attention_value_coef=values.get("attention_value_coef", 1.0) if pixel else 1.0,
        **{setting: values[setting] for setting in shared},
    )
