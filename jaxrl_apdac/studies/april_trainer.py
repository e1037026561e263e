"""From APRiL's resolved settings to its networks, agent and trainer."""

import math
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxrl_apdac.agents.off_policy import pair
from jaxrl_apdac.agents.off_policy.april import AprilConfig, AprilNetworks, april
from jaxrl_apdac.agents.off_policy.ddpg_pair import AprilState, Teacher, policy_weights
from jaxrl_apdac.envs.control.task import UNSEEN
from jaxrl_apdac.interface import Agent, EnvSpec, VectorEnv
from jaxrl_apdac.networks.control import Critic
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.ops.replay import Replay
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.april_settings import AprilSettings
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.replay_trainer import ReplayTrainer


def april_trainer(
    settings: AprilSettings, execution: Execution
) -> tuple[AprilActors, ReplayTrainer]:
    values, spec = settings.record(), env_spec(settings)
    network, num_envs = control_network(settings, execution), values["num_envs"]
    replay = Replay(
        obs=spec.obs,
        action=jax.ShapeDtypeStruct((spec.num_actions,), np.float32),
        num_envs=num_envs,
        length=math.ceil(values["replay_size"] / num_envs),
        depths={"state": 1, "labels": 1, "image": settings.task.frames},
    )
    sources = pair.sources(network.actors, num_envs, shared=settings.algo != "no-share")
    cadence = settings.cadence()
    agent, make_env = _agent(settings, network), env_maker(settings, execution.threads)
    trainer = ReplayTrainer(
        agent, policy_weights, make_env, replay, sources, cadence, execution.learning
    )
    return network, trainer


def env_spec(settings: AprilSettings) -> EnvSpec:
    return settings.task.spec(settings.image_size or UNSEEN)


def env_maker(settings: AprilSettings, threads: int) -> Callable[..., VectorEnv]:
    """The task's `make` with the run's view, which keywords can override."""
    size, radius = settings.image_size or UNSEEN, settings.object_radius
    return partial(settings.task.make, image_size=size, object_radius=radius, threads=threads)


def control_network(settings: AprilSettings, execution: Execution) -> AprilActors:
    return AprilActors.build(describe_network(settings), execution.precision, execution.kernels)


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


def agent_config(settings: AprilSettings) -> AprilConfig:
    values = settings.record()
    given = {f.name: values[f.name] for f in fields(AprilConfig) if f.name in values}
    if settings.clip_values:
        given["value_range"] = settings.task.value_range
    return AprilConfig(**given)


def teacher(settings: AprilSettings) -> Teacher | None:
    """What makes the attention target, wherever there are two agents. `no-sup` ignores it."""
    if settings.attention_layers is None:
        return None
    config, task = agent_config(settings), settings.task
    kind = pair.teaching_of(settings.algo) or "attention"
    return Teacher(kind, task.object_matrix, task.task_objects, config.rescale_target)


def _agent(settings: AprilSettings, network: AprilActors) -> Agent[AprilState, pair.Batches]:
    parts: dict[str, Any] = {"critic": Critic(tuple(settings.widths("critic_hidden")))}
    for name, own in network.actors.items():
        parts |= {f"{name}_actor": own.actor, f"{name}_attention": own.attention}
    config, spec, matrix = agent_config(settings), env_spec(settings), settings.task.object_matrix
    distractors = len(matrix) - settings.task.task_objects
    networks, teaching = AprilNetworks(**parts), pair.teaching_of(settings.algo)
    return april(config, networks, spec, matrix, teacher=teaching, distractors=distractors)
