"""From the settings of a run of the PPO family to its agent, its games and its evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

from jaxrl_apdac.agents.on_policy.idaac import IDAACConfig
from jaxrl_apdac.config import SettingError, settings_of
from jaxrl_apdac.envs.procgen import SPEC, Procgen
from jaxrl_apdac.families.fine_tuning import starting_from_initial
from jaxrl_apdac.families.procgen.footprint import rollout_footprint
from jaxrl_apdac.families.procgen.methods import METHODS
from jaxrl_apdac.families.procgen.settings import (
    LevelConfig,
    NetworkConfig,
    RolloutConfig,
    first_test_level,
)
from jaxrl_apdac.interface import EnvSpec, MakeEnv
from jaxrl_apdac.networks.descriptions import describe_actor_critic
from jaxrl_apdac.networks.impala import ActorCritic
from jaxrl_apdac.networks.rebuilding import PolicyNetwork, build_network
from jaxrl_apdac.ops.trees import Named, bytes_of, size_of
from jaxrl_apdac.runs.schema import EvaluationRecord, Row, Scores
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.evaluate import Evaluator
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment, seed_disk
from jaxrl_apdac.training.options import RunOptions
from jaxrl_apdac.training.rehearsal import rehearse_rollout
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer
from jaxrl_apdac.training.status import Tick, in_parts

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


def procgen_games(settings: Settings[str], threads: int) -> GameSets:
    levels = settings.section(LevelConfig).levels(
        settings.environment, first_test_level(settings.values)
    )
    sets = {name: partial(Procgen, chosen, threads=threads) for name, chosen in levels.items()}
    ranges = {name: [chosen.numbers[0], chosen.numbers[-1]] for name, chosen in levels.items()}
    return GameSets(SPEC, sets["train"], sets, {"levels": ranges}, _LONGEST_EPISODE)


def build(settings: Settings[str], execution: Execution) -> Experiment:
    games = procgen_games(settings, execution.threads)
    return ppo_experiment(settings, games, execution, short_run=["quickstart"])


def ppo_experiment(
    settings: Settings[Any], games: GameSets, execution: Execution, short_run: Sequence[str]
) -> Experiment:
    network, trainer = ppo_trainer(settings, games, execution)
    if settings.method not in METHODS.values():
        rehearse_rollout(trainer, games.spec)
    state, policy = bytes_of(trainer.template), bytes_of(trainer.policy_of(trainer.template))
    iterations = settings.budget // trainer.steps_per_iteration
    return Experiment(
        trainer=trainer,
        evaluation=_Evaluation(network, Evaluator(network.act, execution), games, settings.options),
        network=network.description,
        parameters=size_of(trainer.template.params),
        sets=games.record,
        footprint=rollout_footprint(settings, trainer, games.spec),
        disk=seed_disk(state + trainer.num_envs * games.snapshot_bytes, policy, iterations),
        remedy="Lower --num-envs or --rollout-steps, or raise --minibatches.",
        steps_per_core_second=_steps_per_core_second(settings) / _pixels(games.spec),
        short_run=short_run,
    )


def ppo_trainer(
    settings: Settings[Any], games: GameSets, execution: Execution
) -> tuple[PolicyNetwork, RolloutTrainer]:
    method, spec = settings.method, games.spec
    config = settings.agent_config()
    standard = ActorCritic(spec.num_actions, **asdict(settings.section(NetworkConfig)))
    change = partial(method.network, config)
    description = describe_actor_critic(standard, spec.obs.shape)
    network = build_network(description, change, execution.precision, execution.kernels)
    assert isinstance(network, PolicyNetwork)
    for name in settings_of(NetworkConfig).keys() & settings.departures.keys():
        papers: dict[str, Any] = {name: settings.departures[name]["paper"]}
        if change(standard.clone(**papers)) == change(standard):
            raise SettingError(name, f"makes no difference to the network of {method.name}")
    network = network.acting_as(method, settings.section(method.config))
    trainer = RolloutTrainer(
        starting_from_initial(method.agent(config, network.module, spec), network, settings),
        network.policy_of,
        games.training,
        (settings.section(RolloutConfig).rollout_steps, config.num_envs),
        execution,
        bootstraps=settings.section(RolloutConfig).bootstrap_time_limits,
    )
    return network, trainer


@dataclass(frozen=True)
class _Evaluation:
    network: PolicyNetwork
    evaluator: Evaluator
    games: GameSets
    options: RunOptions

    def curve(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Row]:
        test = self._returns("test", self.options.curve_episodes, seeds, step, weights)
        return [{"test/return": sum(row) / len(row)} for row in test]

    def score(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Scores]:
        played = {
            name: self._returns(name, self.options.eval_episodes, seeds, step, weights, part)
            for name, part in in_parts(tick, self.games.sets)
        }
        return [{"returns": {k: rows[i] for k, rows in played.items()}} for i in range(len(seeds))]

    def _returns(
        self,
        name: str,
        episodes: int,
        seeds: Sequence[int],
        step: int,
        weights: Sequence[Named],
        tick: Tick = lambda share: None,
    ) -> list[list[float]]:
        trees, make_env = list(map(self.network.weights, weights)), self.games.sets[name]
        played = self.evaluator.play(make_env, name, seeds, step, trees, episodes, tick)
        return [row.tolist() for row in played.returns]


def _pixels(spec: EnvSpec) -> float:
    """The size of a frame relative to Procgen's, on which the estimates were measured."""
    return float(spec.obs.shape[0] * spec.obs.shape[1] / 64**2)


def _steps_per_core_second(settings: Settings[Any]) -> float:
    """APDAC's speed, scaled by the passes through the network and by its width."""
    config = settings.section(settings.method.config)
    passes = config.epochs * (2.5 if isinstance(config, IDAACConfig) else 1)
    passes += getattr(config, "value_epochs", 0) / getattr(config, "value_every", 1)
    return float(300 * 4 / (1 + 3 * passes) / settings.section(NetworkConfig).width ** 1.5)
