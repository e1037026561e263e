"""From an agent of APRiL's to its trainer, and from that to an experiment with its costs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from jaxrl_apdac.agents import pair
from jaxrl_apdac.base.interface import Agent, EnvSpec, MakeEnv, Tree
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.families.april.settings import ReplayConfig, method_of
from jaxrl_apdac.families.fine_tuning import starting_from_initial
from jaxrl_apdac.networks.descriptions import Description
from jaxrl_apdac.networks.rebuilding import AprilActors, build_network, with_own_act
from jaxrl_apdac.ops.replay import Replay
from jaxrl_apdac.ops.trees import bytes_of
from jaxrl_apdac.training.evaluate import WAVE
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment, seed_disk
from jaxrl_apdac.training.machine import Memory, on_cpu
from jaxrl_apdac.training.memory import Footprint, Working
from jaxrl_apdac.training.programs import rehearse, replay_programs
from jaxrl_apdac.training.replay_trainer import Cadence, ReplayTrainer
from jaxrl_apdac.training.settings import RunOptions, Settings

_SECONDS_PER_CALL = 1  # of updates on a CPU, since a call cannot be stopped
# The host's share is rounded up from the peaks that the benchmark measures.
_ENVIRONMENT_BYTES = 10**6
_LIBRARY_BYTES = 1_500_000_000
_GUESSED_BYTES_PER_ACTIVATION = {"float32": 42, "bfloat16": 21}


def april_networks(
    settings: Settings[Any], standard: Description, execution: Execution
) -> AprilActors:
    change = partial(settings.method.network, settings.section(settings.method.config))
    network = build_network(standard, change, execution.precision, execution.kernels)
    assert isinstance(network, AprilActors)
    return network


def as_it_acts(
    network: AprilActors,
    settings: Settings[Any],
    make_agent: Callable[[Method, Any], Agent[Any, Any]],
    spec: EnvSpec,
) -> AprilActors:
    """Add the `own_act` of a user's method. `make_agent` takes a method and its config."""
    config, obs = (
        settings.section(settings.method.config),
        jax.eval_shape(lambda: spec.blank_obs(1)),
    )
    return with_own_act(
        network, settings.method, lambda row: make_agent(row, config), pair.policy_weights, obs
    )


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
    agent = starting_from_initial(agent, network, settings)
    policy_of = network.own_act.policy_of if network.own_act else pair.policy_weights
    trainer = ReplayTrainer(
        agent, policy_of, make_env, replay, sources, cadence, execution.learning
    )
    if method.parent:
        rehearse(trainer, obs)
    return trainer


def replay_experiment(
    settings: Settings[Any],
    execution: Execution,
    trainer: ReplayTrainer,
    maps: tuple[int, int],
    packed: float,
    **fields: Any,
) -> Experiment:
    """An experiment with these `fields`, and with estimates of its memory, disk and speed.

    `maps` counts an image's activations and their products. `packed` is the share of their size
    that frames keep in a checkpoint, which is compressed. The constants are rounded up from peaks
    measured on a CPU.
    """
    (values, products), cadence, options = maps, trainer.cadence, settings.options
    agent, replay = map(bytes_of, trainer.template)
    large = agent + replay > 100e6
    # Time limits take rows too, which a tenth more covers.
    filled = min(1, 1.1 * settings.budget / (trainer.replay.length * trainer.replay.num_envs))
    policy = bytes_of(trainer.policy_of(trainer.template[0]))
    pixels = bytes_of([x for x in jax.tree.leaves(trainer.template[1]) if x.dtype == "uint8"])
    snapshot = agent + math.ceil(filled * (replay - (1 - packed) * pixels))
    # An update is about four passes, and a core does about 40 G multiplications a second.
    seconds = 1e-3 + 4 * cadence.batch_size * (products + agent / 16) / 40e9
    if on_cpu() and (most := int(_SECONDS_PER_CALL / seconds)) < cadence.updates:
        even = max(count for count in range(1, max(most, 1) + 1) if cadence.updates % count == 0)
        trainer.cadence = replace(cadence, updates_per_call=even)
    frozen = settings.section(settings.method.config).frozen_updates
    # The policy's rate rises from zero, so its first step is the second after the frozen ones.
    frozen_iterations = frozen and (frozen + 1) // cadence.updates
    return Experiment(
        trainer=trainer,
        footprint=replay_footprint(trainer, options, execution, values, large_snapshots=large),
        disk=seed_disk(snapshot, policy, settings.budget // trainer.steps_per_iteration),
        large_snapshots=large,
        learns_from=trainer.learns_from + frozen_iterations * trainer.steps_per_iteration,
        **fields,
    )


def replay_footprint(
    trainer: ReplayTrainer,
    options: RunOptions,
    execution: Execution,
    activations: int,
    *,
    large_snapshots: bool,
) -> Footprint:
    """`activations` is how many values the convolutions give for one image."""
    arrays, num_envs = bytes_of(trainer.template), trainer.replay.num_envs
    episodes = min(max(options.eval_episodes, options.curve_episodes), WAVE)
    frames = (trainer.steps_per_iteration + episodes) * bytes_of(trainer.replay.obs) * 4
    bookmark = bytes_of(trainer.template[0])  # the agent that a stop goes back to

    def total(working: Working, seeds: int) -> Memory:
        if trainer.batching.mode == "vmap":
            busy = seeds * max(*working, arrays)  # stacking restored seeds copies them all
        else:
            # One group at a time saves, which copies a seed, and meanwhile it does not learn.
            busy = (min(seeds, execution.groups) - 1) * max(working) + max(*working, arrays)
        # Evaluation acts while training goes on.
        evaluating = working.acting * (execution.evaluation_rows or episodes) // num_envs
        # Checkpoints pass through the host, where Orbax copies each.
        host, shared = (0, 2) if large_snapshots else (seeds + 1, 0)
        return Memory(
            seeds * (arrays + bookmark + frames + evaluating) + busy,
            host * arrays + seeds * (num_envs + episodes) * _ENVIRONMENT_BYTES,
            shared * arrays + _LIBRARY_BYTES,
        )

    row = activations * _GUESSED_BYTES_PER_ACTIVATION[execution.precision]
    rows = max(trainer.cadence.batch_size, num_envs)
    return Footprint(
        arrays=arrays,
        programs=partial(replay_programs, trainer),
        total=total,
        generous=Working(bytes_of(trainer.template[0]) + rows * row),
    )
