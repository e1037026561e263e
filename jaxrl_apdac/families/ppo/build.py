"""From the settings of a run of the PPO family to an experiment."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

from jaxrl_apdac.agents.idaac import IDAACConfig
from jaxrl_apdac.agents.inverse import makes_guesses
from jaxrl_apdac.agents.level_replay import prioritized_levels
from jaxrl_apdac.base.config import settings_of
from jaxrl_apdac.base.interface import (
    Agent,
    EnvSpec,
    InputError,
    LevelChooser,
    MakeEnv,
    SettingError,
)
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.envs.custom.gym_batch import GymGame
from jaxrl_apdac.envs.procgen import SPEC, ChosenLevels, Procgen
from jaxrl_apdac.envs.wrappers import stacked_spec
from jaxrl_apdac.families.build import assemble, experiment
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
from jaxrl_apdac.networks.rebuilding import PolicyNetwork
from jaxrl_apdac.networks.running import Model
from jaxrl_apdac.ops.trees import size_of
from jaxrl_apdac.runs.records import EvaluationRecord
from jaxrl_apdac.training.costs import rollout_costs
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer
from jaxrl_apdac.training.settings import Settings

_LONGEST_EPISODE = 6000  # a checkpoint holds the actions of each game's current episode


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
    config = settings.section(settings.method.config)
    # IDAAC and DrAC each look at a second frame.
    passes = 1 + isinstance(config, IDAACConfig) + (config.augment != "none")
    costs = rollout_costs(
        trainer,
        settings.options,
        obs,
        minibatches=config.minibatches,
        work=passes * settings.section(NetworkConfig).width,
        saved_game=games.snapshot_bytes,
        subprocesses=settings.section(RolloutConfig).subprocesses,
    )
    return experiment(
        *(settings, network, trainer, obs, costs),
        evaluation=PPOSets(settings, network, execution, games.sets),
        parameters=size_of(trainer.template.params),
        sets=games.record,
        remedy="Lower --num-envs or --rollout-steps, or raise --minibatches.",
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
    network, agent = assemble(settings, execution, description, spec, partial(_agent, settings))
    # `fast` has more to it than its network, so it also serves a user's.
    asked = settings.flags if settings.values["preset"] == "fast" else settings.departures
    for name in settings_of(NetworkConfig).keys() & settings.departures.keys() & set(asked):
        papers: dict[str, Any] = {name: settings.departures[name]["paper"]}
        if change(standard.clone(**papers)) == change(standard):
            raise SettingError(name, f"makes no difference to the network of {method.name}")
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


def _agent(
    settings: Settings[Any], network: PolicyNetwork, spec: EnvSpec, method: Method, config: Any
) -> Agent[Any, Any]:
    """A preset's inverse model is left out for a user's network that makes no guess."""
    is_chosen = "inverse_coef" in settings.chosen
    if "inverse_coef" in settings.recorded and (is_chosen or method.users_code):
        model = Model(network.module, spec.obs)
        if not makes_guesses(model, spec, required=is_chosen):
            config = replace(config, inverse_coef=None)
    return method.agent(config, network.module, spec)
