"""From the settings of a run on a control task to its networks, agent and trainer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxrl_apdac.agents.off_policy.april import Teacher
from jaxrl_apdac.envs.control.task import UNSEEN, Task
from jaxrl_apdac.families.control.settings import TaskConfig
from jaxrl_apdac.families.off_policy.experiment import april_networks, as_it_acts, replay_trainer
from jaxrl_apdac.families.off_policy.settings import layers, method_of, widths
from jaxrl_apdac.interface import Agent, EnvSpec, VectorEnv
from jaxrl_apdac.method import Method
from jaxrl_apdac.networks.descriptions import Description
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.replay_trainer import ReplayTrainer


def control_trainer(
    settings: Settings[Task], execution: Execution
) -> tuple[AprilActors, ReplayTrainer]:
    network = april_networks(settings, _describe_network(settings), execution)
    network, task, spec = for_playing(network, settings), settings.environment, env_spec(settings)
    return network, replay_trainer(
        settings,
        execution,
        network,
        _agent(settings, network, settings.method, settings.agent_config()),
        env_maker(settings, execution.threads),
        obs=spec.obs,
        action=jax.ShapeDtypeStruct((spec.num_actions,), np.float32),
        depths={"state": 1, "labels": 1, "image": task.frames},
        interleaved=False,
    )


def for_playing(network: AprilActors, settings: Settings[Task]) -> AprilActors:
    return as_it_acts(network, settings, partial(_agent, settings, network), env_spec(settings))


def _agent(
    settings: Settings[Task], network: AprilActors, method: Method, config: Any
) -> Agent[Any, Any]:
    task = settings.environment
    if settings.section(TaskConfig).clip_values:
        config = replace(config, value_range=task.value_range)
    return method.agent(
        config,
        network.modules,
        env_spec(settings),
        task.object_matrix,
        teacher=method_of(settings).teacher,
        distractors=len(task.object_matrix) - task.task_objects,
    )


def env_spec(settings: Settings[Task]) -> EnvSpec:
    return settings.environment.spec(settings.section(TaskConfig).image_size or UNSEEN)


def env_maker(settings: Settings[Task], threads: int) -> Callable[..., VectorEnv]:
    """The task's `make` with the run's image size and object radius, which keywords can replace."""
    view = settings.section(TaskConfig)
    return partial(
        settings.environment.make,
        image_size=view.image_size or UNSEEN,
        object_radius=view.object_radius,
        threads=threads,
    )


def _describe_network(settings: Settings[Task]) -> Description:
    spec, values, agents = env_spec(settings), settings.values, method_of(settings).agents
    description: Description = {"kind": "control", "num_actions": spec.num_actions}
    state = list(spec.obs["state"].shape)
    description["critic"] = {"state": state, "hidden": widths(values, "critic_hidden")}
    if "pixel" in agents:
        description["pixel"] = {
            "shape": list(spec.obs["image"].shape),
            "centre": values["centre_images"],
            "layers": layers(values, "actor_layers"),
            "hidden": widths(values, "actor_hidden"),
            "attention": layers(values, "attention_layers") or None,
            "local_norm": values.get("local_norm"),
            "mask_channel": values.get("mask_channel", False),
        }
    if "state" in agents:
        description["state"] = {
            "shape": state,
            "hidden": widths(values, "state_hidden"),
            "scale_attention": values["scale_attention"],
        }
    return description


def teacher(settings: Settings[Task]) -> Teacher | None:
    """What makes the attention target, wherever there are two agents. `no-sup` ignores it."""
    method, task = method_of(settings), settings.environment
    if len(method.agents) < 2:
        return None
    kind, config = method.teacher or "attention", settings.section(method.config)
    return Teacher(kind, task.object_matrix, task.task_objects, config)
