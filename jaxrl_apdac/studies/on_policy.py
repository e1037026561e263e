"""The PPO family's study: from settings to an agent, its games and its evaluation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import optax

from jaxrl_apdac.agents.on_policy.daac import daac
from jaxrl_apdac.agents.on_policy.idaac import idaac
from jaxrl_apdac.agents.on_policy.learner import MOST_CPU_ROWS, OnPolicyState
from jaxrl_apdac.agents.on_policy.ppo import ppo
from jaxrl_apdac.interface import Agent, EnvSpec, Rollout
from jaxrl_apdac.networks.rebuilding import PolicyNetwork
from jaxrl_apdac.ops.trees import Named, bytes_of, size_of
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.on_policy_settings import OnPolicySettings
from jaxrl_apdac.studies.study import RunOptions, Study, seed_disk
from jaxrl_apdac.training.evaluate import WAVE, Evaluator
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.job import Job, Tick, in_parts
from jaxrl_apdac.training.machine import Memory, on_cpu
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer

_FACTORIES: dict[str, Callable[..., Agent[OnPolicyState, Rollout]]] = {
    "apdac": ppo,
    "pdac": ppo,
    "ppo": ppo,
    "daac": daac,
    "idaac": idaac,
}
_REPLACED = {
    "network": ("shared_stages", "width", "pooling", "embedding"),
    "optimizer": ("learning_rate", "adam_b1", "adam_b2", "adam_eps"),
}


class Own(NamedTuple):
    """What a user's program puts in the place of ours."""

    network: nn.Module | None = None
    optimizer: optax.GradientTransformation | None = None

    def replaced(self) -> dict[str, str]:
        """The settings that no longer apply, each with the reason."""
        return {name: part for part in _REPLACED if getattr(self, part) for name in _REPLACED[part]}

    def record(self) -> Record:
        network = {"network": type(self.network).__name__} if self.network else {}
        return network | ({"optimizer": "own"} if self.optimizer else {})


OURS = Own()


def on_policy_study(
    settings: OnPolicySettings, options: RunOptions, execution: Execution, own: Own = OURS
) -> Study:
    """From resolved settings."""
    network, trainer = on_policy_trainer(settings, execution, own)
    evaluator, arena = Evaluator(network.act, execution), settings.arena(execution.threads)

    def returns(
        name: str,
        episodes: int,
        seeds: Sequence[int],
        step: int,
        named: Sequence[Named],
        **hooks: Any,
    ) -> list[list[float]]:
        weights = list(map(network.weights, named))
        played = evaluator.play(arena.sets[name], name, seeds, step, weights, episodes, **hooks)
        return [row.tolist() for row in played.returns]

    def curve(
        seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Record]:
        test = returns("test", options.curve_episodes, seeds, step, weights)
        return [{"test/return": sum(row) / len(row)} for row in test]

    def score(
        seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Record]:
        played = {
            name: returns(name, options.eval_episodes, seeds, step, weights, tick=part)
            for name, part in in_parts(tick, arena.sets)
        }
        return [{"returns": {k: rows[i] for k, rows in played.items()}} for i in range(len(seeds))]

    def applying(values: Record) -> Record:
        return {name: value for name, value in values.items() if name not in own.replaced()}

    swapped = {part: {"value": name, "paper": "built-in"} for part, name in own.record().items()}
    record = {
        "study": arena.study,
        "settings": applying(settings.record()) | own.record(),
        "departures": applying(settings.departures()) | swapped,
        "network": _describe_network(settings, arena.spec, own),
        "parameters": size_of(trainer.template.params),
        "evaluation": arena.evaluation,
    }
    state, policy = bytes_of(trainer.template), bytes_of(trainer.policy_of(trainer.template))
    iterations = options.budget(settings) // trainer.steps_per_iteration
    return Study(
        job=Job(trainer, curve, score),
        settings=settings,
        record=record,
        memory=partial(_memory, settings, options, trainer, arena.spec),
        disk=seed_disk(state + settings.num_envs * arena.snapshot_bytes, policy, iterations),
        remedy="Lower --num-envs or --rollout-steps, or raise --minibatches.",
        steps_per_core_second=_steps_per_core_second(settings) / _pixels(arena.spec),
        short_run="--steps 16k --num-envs 16 --rollout-steps 64 --minibatches 4 --eval-episodes 20",
    )


def on_policy_trainer(
    settings: OnPolicySettings, execution: Execution, own: Own = OURS
) -> tuple[PolicyNetwork, RolloutTrainer]:
    """From resolved settings."""
    arena = settings.arena(execution.threads)
    description = _describe_network(settings, arena.spec, own)
    network = PolicyNetwork.build(
        description, own.network, dtype=execution.precision, kernels=execution.kernels
    )
    factory = _FACTORIES[settings.algo]
    trainer = RolloutTrainer(
        factory(settings.agent_config(), network.module, arena.spec, optimizer=own.optimizer),
        lambda state: {name: state.params[name] for name in network.shapes},
        arena.training,
        (settings.rollout_steps, settings.num_envs),
        execution,
    )
    return network, trainer


def _describe_network(settings: OnPolicySettings, spec: EnvSpec, own: Own) -> Record:
    frames = {"frame_shape": list(spec.obs.shape)}
    if own.network:
        return {"kind": "own", "class": type(own.network).__name__, **frames}
    options = {name: getattr(settings, name) for name in _REPLACED["network"]}
    options |= {"attention": settings.algo == "apdac", "num_actions": spec.num_actions}
    return {"kind": "impala", **frames, "options": options}


def _pixels(spec: EnvSpec) -> float:
    """Relative to Procgen's, on which the estimates were measured."""
    return float(spec.obs.shape[0] * spec.obs.shape[1] / 64**2)


def _memory(
    settings: OnPolicySettings,
    options: RunOptions,
    trainer: RolloutTrainer,
    spec: EnvSpec,
    seeds: int,
) -> Memory:
    """The constants are rounded up from what the benchmark measures on a CPU."""
    execution, samples = trainer.execution, trainer.steps_per_iteration
    state, frames = bytes_of(trainer.template), samples * bytes_of(spec.obs)
    minibatch = samples // settings.minibatches
    rows = min(MOST_CPU_ROWS, minibatch) if on_cpu() else minibatch
    rows *= 2 if settings.algo == "idaac" else 1
    row = (1e6 if on_cpu() else 4e6) * _pixels(spec) * (settings.width or 1)
    activations = rows * row * (1 if execution.precision == "float32" else 0.5)
    learners = seeds if execution.learning.mode == "vmap" else min(seeds, execution.groups)
    device = seeds * (3 * state + frames) * (2 if execution.stacked else 1) + learners * activations
    games = settings.num_envs + min(max(options.eval_episodes, options.curve_episodes), WAVE)
    return Memory(int(device), int(seeds * (games * 1e6 + state)), shared=int(1.8e9))


def _steps_per_core_second(settings: OnPolicySettings) -> float:
    """APDAC's speed, scaled by the passes through the network and by its width."""
    passes = (settings.epochs or 1) * (2.5 if settings.algo == "idaac" else 1)
    passes += (settings.value_epochs or 0) / (settings.value_every or 1)
    return float(300 * 4 / (1 + 3 * passes) / (settings.width or 1) ** 1.5)
