"""The APRiL paper's study: from settings to a job, with what it will cost."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from jaxrl_apdac.networks.control import Layer
from jaxrl_apdac.ops.trees import Named, bytes_of, size_of
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.april_evaluation import ControlEvaluation
from jaxrl_apdac.studies.april_settings import AprilSettings
from jaxrl_apdac.studies.april_trainer import april_trainer, describe_network
from jaxrl_apdac.studies.off_policy_costs import off_policy_costs
from jaxrl_apdac.studies.study import RunOptions, Study
from jaxrl_apdac.training.job import Job, Tick
from jaxrl_apdac.training.machine import gigabytes
from jaxrl_apdac.training.off_policy import OffPolicy
from jaxrl_apdac.training.tuning import Tuning


def april_study(settings: AprilSettings, options: RunOptions, tuning: Tuning) -> Study:
    settings = settings.resolve()
    _, trainer = april_trainer(settings, tuning)
    trainer.make_env(np.zeros(1, np.int32))  # a missing extra is refused before any writing
    evaluation = ControlEvaluation(settings, tuning)

    def curve(seeds: Sequence[int], step: int, weights: Sequence[Named]) -> list[Record]:
        # The untrained score is what final scores are compared with, so it takes whole sets.
        episodes = options.curve_episodes if step else options.eval_episodes
        return evaluation.curve(seeds, weights, episodes)

    def score(
        seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Record]:
        return evaluation.score(seeds, weights, options.eval_episodes, tick)

    agent, replay = trainer.template
    record = {
        "study": "april",
        "settings": settings.record(),
        "departures": settings.departures(),
        "network": describe_network(settings),
        "parameters": size_of([learner.params for learner in agent.learners.values()]),
        "evaluation": {"sets": evaluation.sets},
    }
    values, steps = _feature_maps(settings)[0], options.budget(settings)
    costs = off_policy_costs(trainer, tuning, options, values, steps)
    return Study(
        job=Job(trainer, curve, score, curve_from_zero=True),
        settings=settings,
        record=record,
        memory=costs.memory,
        disk=costs.disk,
        remedy=(
            f"Each seed's replay takes {gigabytes(bytes_of(replay))} (--replay-size) and its "
            f"weights {gigabytes(bytes_of(agent))} (--preset small has fewer). Lower one of these "
            "or --batch-size."
        ),
        steps_per_core_second=_steps_per_core_second(settings, trainer),
        short_run=f"--algo {settings.algo} --preset small",
    )


def _steps_per_core_second(settings: AprilSettings, trainer: OffPolicy) -> float:
    """From the multiplications of an update, whose four passes a core does at about 15 G/s."""
    weights = size_of(jax.tree.leaves(trainer.template[0])) / 4
    products = 4 * trainer.cadence.batch_size * (_feature_maps(settings)[1] + weights)
    return trainer.steps_per_iteration / (trainer.cadence.updates * (1e-3 + products / 15e9))


def _feature_maps(settings: AprilSettings) -> tuple[int, int]:
    """About how many values the convolutions give for one image, and from how many products."""
    values = products = 0
    for name in settings.record().keys() & {"actor_layers", "attention_layers"}:
        side, before = settings.image_size or 0, Layer(settings.task.channels, 0)
        for layer in settings.layers(name):
            side = math.ceil(side / layer.stride)
            values += side**2 * layer.channels
            products += side**2 * layer.channels * layer.size**2 * before.channels
            before = layer
    return values, products
