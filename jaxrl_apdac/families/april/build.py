"""From an agent of APRiL's to its trainer, and from that to an experiment with its costs."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax

from jaxrl_apdac.agents import pair
from jaxrl_apdac.base.interface import Agent, MakeEnv, Tree
from jaxrl_apdac.families.april.settings import ReplayConfig, method_of
from jaxrl_apdac.families.build import experiment
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.ops.replay import Replay
from jaxrl_apdac.ops.trees import bytes_of
from jaxrl_apdac.training.costs import replay_costs
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment
from jaxrl_apdac.training.machine import on_cpu
from jaxrl_apdac.training.replay_trainer import Cadence, ReplayTrainer
from jaxrl_apdac.training.settings import Settings

_SECONDS_PER_CALL = 1  # of updates on a CPU, since a call cannot be stopped


def replay_trainer(
    settings: Settings[Any],
    execution: Execution,
    network: AprilActors,
    agent: Agent[Any, Any],
    make_env: MakeEnv,
    *,
    obs: Tree,
    action: jax.ShapeDtypeStruct,
    depths: int | Mapping[str, int],
    interleaved: bool,
) -> ReplayTrainer:
    """`obs`, `action` and `depths` are as in `Replay`, and `interleaved` as in `Cadence`."""
    sizes, method = settings.section(ReplayConfig), method_of(settings)
    length = math.ceil(sizes.replay_size / sizes.num_envs)
    replay = Replay(
        obs=obs,
        action=action,
        num_envs=sizes.num_envs,
        length=length,
        depths=depths,
        return_steps=sizes.return_steps,
    )
    cadence = Cadence(
        rollout_steps=sizes.rollout_steps,
        updates=sizes.updates,
        batch_size=sizes.batch_size,
        warmup_steps=settings.section(method.config).warmup_steps,
        interleaved=interleaved,
    )
    sources = pair.sources(method.agents, sizes.num_envs, shared=method.shares_replay)
    policy_of = network.own_act.policy_of if network.own_act else pair.policy_weights
    return ReplayTrainer(agent, policy_of, make_env, replay, sources, cadence, execution.learning)


def replay_experiment(
    settings: Settings[Any],
    execution: Execution,
    network: AprilActors,
    trainer: ReplayTrainer,
    maps: tuple[int, int],
    packed: float,
    **fields: Any,
) -> Experiment:
    """`maps` counts an image's activations and their products. `packed` is as in `replay_costs`."""
    (values, products), cadence, agent = maps, trainer.cadence, bytes_of(trainer.template[0])
    # An update is about four passes, and a core does about 40 G multiplications a second.
    seconds = 1e-3 + 4 * cadence.batch_size * (products + agent / 16) / 40e9
    if on_cpu() and (most := int(_SECONDS_PER_CALL / seconds)) < cadence.updates:
        even = max(count for count in range(1, max(most, 1) + 1) if cadence.updates % count == 0)
        trainer.cadence = replace(cadence, updates_per_call=even)
    frozen = settings.section(settings.method.config).frozen_updates
    # The policy's rate rises from zero, so its first step is the second after the frozen ones.
    frozen_iterations = frozen and (frozen + 1) // cadence.updates
    costs = replay_costs(trainer, settings.options, execution, activations=values, packed=packed)
    learns_from = trainer.learns_from + frozen_iterations * trainer.steps_per_iteration
    return experiment(
        settings, network, trainer, trainer.replay.obs, costs, learns_from=learns_from, **fields
    )
