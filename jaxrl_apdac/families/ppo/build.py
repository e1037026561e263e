"""From the settings of a run of the PPO family to an experiment, with the memory that it needs."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import jax

from jaxrl_apdac.agents.idaac import IDAACConfig
from jaxrl_apdac.agents.level_replay import prioritized_levels
from jaxrl_apdac.base.config import settings_of
from jaxrl_apdac.base.interface import (
    EnvSpec,
    InputError,
    LevelChooser,
    MakeEnv,
    SettingError,
    Tree,
)
from jaxrl_apdac.envs.custom.gym_batch import GymGame
from jaxrl_apdac.envs.procgen import SPEC, ChosenLevels, Procgen
from jaxrl_apdac.envs.wrappers import stacked_spec
from jaxrl_apdac.families.fine_tuning import starting_from_initial
from jaxrl_apdac.families.methods import PROCGEN_METHODS
from jaxrl_apdac.families.ppo.carrying import carrying_agent, shape_seen
from jaxrl_apdac.families.ppo.play import PPOSets, as_seen
from jaxrl_apdac.families.ppo.settings import (
    LevelConfig,
    NetworkConfig,
    RolloutConfig,
    first_test_level,
)
from jaxrl_apdac.networks.descriptions import describe_actor_critic
from jaxrl_apdac.networks.impala import ActorCritic
from jaxrl_apdac.networks.rebuilding import PolicyNetwork, build_network
from jaxrl_apdac.networks.running import MOST_CPU_ROWS
from jaxrl_apdac.ops.trees import bytes_of, size_of
from jaxrl_apdac.runs.records import EvaluationRecord
from jaxrl_apdac.training.evaluate import WAVE
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment, seed_disk
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.memory import Footprint, Working
from jaxrl_apdac.training.programs import rehearse, rollout_programs
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer
from jaxrl_apdac.training.settings import Settings

_LONGEST_EPISODE = 6000  # a checkpoint holds the actions of each game's current episode
# The host's share is rounded up from the peaks that the benchmark measures.
_GAME_BYTES = 10**6
_PROCESS_BYTES = 25 * 10**6
_LIBRARY_BYTES = 1_800_000_000
_GUESSED_BYTES_PER_PIXEL = 250  # of the frames learned from at once


class GameSets(NamedTuple):
    """The environments in which a run trains and is scored."""

    spec: EnvSpec
    training: MakeEnv
    sets: Mapping[str, MakeEnv]
    """The sets of the final score. The learning curve follows the one named `test`."""
    record: EvaluationRecord
    """What `run.json` says of those sets."""
    snapshot_bytes: int
    """The most that one environment adds to a checkpoint."""
    chooser: LevelChooser | None = None


def procgen_games(settings: Settings[str], threads: int) -> GameSets:
    levels = settings.section(LevelConfig).levels(
        settings.environment, first_test_level(settings.values)
    )
    sets = {name: partial(Procgen, chosen, threads=threads) for name, chosen in levels.items()}
    ranges = {name: [chosen.numbers[0], chosen.numbers[-1]] for name, chosen in levels.items()}
    games = GameSets(SPEC, sets["train"], sets, {"levels": ranges}, _LONGEST_EPISODE)
    replays = settings.section(LevelConfig).level_replay
    if make_chooser := prioritized_levels if replays else settings.method.level_chooser:
        chooser = make_chooser(settings.agent_config(), levels["train"].numbers)
        if not isinstance(chooser, LevelChooser):
            raise InputError(f"level_chooser must return a LevelChooser, got {chooser!r}")
        return games._replace(training=partial(ChosenLevels, levels["train"]), chooser=chooser)
    return games


def build_procgen(settings: Settings[str], execution: Execution) -> Experiment:
    return _experiment(settings, procgen_games(settings, execution.threads), execution)


def build_gymnasium(settings: Settings[GymGame], execution: Execution) -> Experiment:
    game = settings.environment
    if not (subprocesses := settings.section(RolloutConfig).subprocesses):
        game.check_shares_a_process()
    make = partial(game.make, subprocesses=subprocesses)
    games = GameSets(game.spec, make, {"test": make}, {}, 4 * game.time_limit)
    return _experiment(settings, games, execution)


def _experiment(settings: Settings[Any], games: GameSets, execution: Execution) -> Experiment:
    network, trainer = ppo_trainer(settings, games, execution)
    obs = shape_seen(network.input, network.carry_size)
    if settings.method not in PROCGEN_METHODS.values():
        rehearse(trainer, obs)
    state, policy = bytes_of(trainer.template), bytes_of(trainer.policy_of(trainer.template))
    iterations = settings.budget // trainer.steps_per_iteration
    kept = trainer.kept_rollouts * trainer.steps_per_iteration * bytes_of(obs)
    snapshot = state + kept + trainer.num_envs * (games.snapshot_bytes + bytes_of(obs))
    return Experiment(
        trainer=trainer,
        evaluation=PPOSets(settings, network, execution, games.sets),
        network=network.description,
        parameters=size_of(trainer.template.params),
        sets=games.record,
        footprint=rollout_footprint(settings, trainer, obs),
        disk=seed_disk(snapshot, policy, iterations),
        remedy="Lower --num-envs or --rollout-steps, or raise --minibatches.",
        large_snapshots=kept > 100e6,
    )


def ppo_trainer(
    settings: Settings[Any], games: GameSets, execution: Execution
) -> tuple[PolicyNetwork, RolloutTrainer]:
    method, rollouts = settings.method, settings.section(RolloutConfig)
    spec = stacked_spec(games.spec, rollouts.frame_stack)
    config = settings.agent_config()
    standard = ActorCritic(spec.num_actions, **asdict(settings.section(NetworkConfig)))
    change = partial(method.network, config)
    description = describe_actor_critic(standard, spec.obs.shape)
    network = build_network(description, change, execution.precision, execution.kernels)
    assert isinstance(network, PolicyNetwork)
    # `fast` has more to it than its network, so it also serves a user's.
    asked = settings.flags if settings.values["preset"] == "fast" else settings.departures
    for name in settings_of(NetworkConfig).keys() & settings.departures.keys() & set(asked):
        papers: dict[str, Any] = {name: settings.departures[name]["paper"]}
        if change(standard.clone(**papers)) == change(standard):
            raise SettingError(name, f"makes no difference to the network of {method.name}")
    network = network.acting_as(method, settings.section(method.config))
    agent = starting_from_initial(method.agent(config, network.module, spec), network, settings)
    trainer = RolloutTrainer(
        carrying_agent(agent) if network.carry_size else agent,
        network.policy_of,
        as_seen(games.training, settings, network),
        (rollouts.rollout_steps, config.num_envs),
        execution,
        bootstraps=rollouts.bootstrap_time_limits,
        kept_rollouts=method.kept_rollouts(config) if method.kept_rollouts else 0,
        chooser=games.chooser,
    )
    return network, trainer


def rollout_footprint(settings: Settings[Any], trainer: RolloutTrainer, obs: Tree) -> Footprint:
    config, options = settings.section(settings.method.config), settings.options
    execution, samples = trainer.execution, trainer.steps_per_iteration
    state, frames = bytes_of(trainer.template), samples * bytes_of(obs)
    kept, frame = trainer.kept_rollouts * frames, jax.tree.leaves(obs)[0]
    game = _PROCESS_BYTES if settings.values.get("subprocesses") else _GAME_BYTES
    minibatch = samples // config.minibatches
    episodes = min(max(options.eval_episodes, options.curve_episodes), WAVE)

    def total(working: Working, seeds: int) -> Memory:
        # A seed holds its state from before, during and after an update. Stacking copies it all.
        arrays = (3 * state + frames + kept) * (2 if execution.stacked else 1)
        learners = seeds if execution.learning.mode == "vmap" else min(seeds, execution.groups)
        # Evaluation acts while training goes on.
        evaluating = working.acting * (execution.evaluation_rows or episodes) // config.num_envs
        device = seeds * (arrays + evaluating) + learners * max(working)
        host = seeds * ((config.num_envs + episodes) * game + state)
        # One seed at a time saves its kept frames, which copies them and reads them back.
        return Memory(device + kept, host, _LIBRARY_BYTES + kept)

    rows = min(MOST_CPU_ROWS, minibatch) if execution.kernels.native else minibatch
    rows *= 1 + isinstance(config, IDAACConfig) + (config.augment != "none")  # second frames
    pixels = rows * frame.shape[0] * frame.shape[1]
    width = settings.section(NetworkConfig).width
    return Footprint(
        arrays=state + frames + kept,
        programs=partial(rollout_programs, trainer, obs, minibatch),
        total=total,
        generous=Working(int(pixels * width * _GUESSED_BYTES_PER_PIXEL)),
    )
