"""The APDAC paper's study: from settings to an agent, its games and its evaluation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jaxrl_apdac.agents.daac import daac
from jaxrl_apdac.agents.idaac import idaac
from jaxrl_apdac.agents.on_policy import OnPolicyState, slice_rows
from jaxrl_apdac.agents.ppo import ppo
from jaxrl_apdac.envs.procgen import SPEC, Procgen
from jaxrl_apdac.interface import Agent, Rollout
from jaxrl_apdac.ops.trees import Named, bytes_of, size_of
from jaxrl_apdac.policy import PolicyNetwork
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.procgen_settings import ProcgenSettings
from jaxrl_apdac.studies.study import RunOptions, Study, seed_disk
from jaxrl_apdac.training.evaluate import WAVE, Evaluator
from jaxrl_apdac.training.job import Job, Tick
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.on_policy import OnPolicy
from jaxrl_apdac.training.tuning import Tuning

_FACTORIES: dict[str, Callable[..., Agent[OnPolicyState, Rollout]]] = {"daac": daac, "idaac": idaac}
_LONGEST_EPISODE = 6000  # a checkpoint holds the actions of each game's current episode


def procgen_study(settings: ProcgenSettings, options: RunOptions, tuning: Tuning) -> Study:
    settings = settings.resolve()
    network, trainer = procgen_trainer(settings, tuning)
    evaluator, levels = Evaluator(network.act, tuning), settings.levels()

    def returns(
        name: str,
        episodes: int,
        seeds: Sequence[int],
        step: int,
        named: Sequence[Named],
        **hooks: Any,
    ) -> list[list[float]]:
        make_env = partial(Procgen, levels[name], threads=tuning.threads)
        weights = [network.weights(own) for own in named]
        played = evaluator.play(make_env, name, seeds, step, weights, episodes, **hooks)
        return [own.tolist() for own in played.returns]

    def curve(seeds: Sequence[int], step: int, weights: Sequence[Named]) -> list[Record]:
        test = returns("test", options.curve_episodes, seeds, step, weights)
        return [{"test/return": sum(own) / len(own)} for own in test]

    def score(
        seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Record]:
        play = partial(
            returns, episodes=options.eval_episodes, seeds=seeds, step=step, named=weights
        )
        train = play("train", tick=lambda share: tick(share / 2))
        test = play("test", tick=lambda share: tick((1 + share) / 2))
        return [{"returns": {"train": a, "test": b}} for a, b in zip(train, test, strict=True)]

    record = {
        "study": "procgen",
        "settings": settings.record(),
        "departures": settings.departures(),
        "network": _describe_network(settings),
        "parameters": size_of(trainer.template.params),
        "evaluation": {"levels": {k: [v.numbers[0], v.numbers[-1]] for k, v in levels.items()}},
    }
    return Study(
        job=Job(trainer, curve, score),
        settings=settings,
        record=record,
        memory=partial(_memory, settings, options, trainer),
        disk=_disk(settings, options, trainer),
        remedy="Lower --num-envs or --rollout-steps, or raise --minibatches.",
        steps_per_core_second=_steps_per_core_second(settings),
        short_run="--steps 16k --num-envs 16 --rollout-steps 64 --minibatches 4 --eval-episodes 20",
    )


def procgen_trainer(settings: ProcgenSettings, tuning: Tuning) -> tuple[PolicyNetwork, OnPolicy]:
    """From resolved settings."""
    network = PolicyNetwork.build(
        _describe_network(settings), dtype=tuning.precision, kernels=tuning.kernels
    )
    trainer = OnPolicy(
        _FACTORIES.get(settings.algo, ppo)(settings.agent_config(), network.module, SPEC),
        lambda state: {name: state.params[name] for name in network.shapes},
        partial(Procgen, settings.levels()["train"], threads=tuning.threads),
        (settings.rollout_steps, settings.num_envs),
        tuning,
    )
    return network, trainer


def _describe_network(settings: ProcgenSettings) -> Record:
    names = ("shared_stages", "width", "pooling", "embedding")
    options = {name: getattr(settings, name) for name in names}
    options |= {"attention": settings.algo == "apdac", "num_actions": SPEC.num_actions}
    return {"kind": "impala", "frame_shape": list(SPEC.obs.shape), "options": options}


def _memory(
    settings: ProcgenSettings, options: RunOptions, trainer: OnPolicy, seeds: int
) -> Memory:
    """The constants are rounded up from what the benchmark measures on a CPU."""
    tuning, samples = trainer.tuning, trainer.steps_per_iteration
    state, frames = bytes_of(trainer.template), samples * bytes_of(SPEC.obs)
    minibatch = samples // settings.minibatches
    rows = min(slice_rows() or minibatch, minibatch) * (2 if settings.algo == "idaac" else 1)
    activations = rows * 4e6 * (settings.width or 1) * (1 if tuning.precision == "float32" else 0.5)
    learners = seeds if tuning.learning.mode == "vmap" else min(seeds, tuning.groups)
    device = seeds * (3 * state + frames) * (2 if tuning.stacked else 1) + learners * activations
    games = settings.num_envs + min(max(options.eval_episodes, options.curve_episodes), WAVE)
    return Memory(int(device), int(seeds * (games * 1e6 + state)), shared=int(1.8e9))


def _disk(settings: ProcgenSettings, options: RunOptions, trainer: OnPolicy) -> int:
    state, policy = bytes_of(trainer.template), bytes_of(trainer.policy_of(trainer.template))
    iterations = options.budget(settings) // trainer.steps_per_iteration
    return seed_disk(state + settings.num_envs * _LONGEST_EPISODE, policy, iterations)


def _steps_per_core_second(settings: ProcgenSettings) -> float:
    """APDAC's speed, scaled by the passes through the network and by its width."""
    passes = (settings.epochs or 1) * (2.5 if settings.algo == "idaac" else 1)
    passes += (settings.value_epochs or 0) / (settings.value_every or 1)
    return float(100 * 4 / (1 + 3 * passes) / (settings.width or 1) ** 1.5)
