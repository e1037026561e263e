"""The APRiL paper's study: from settings to a job, with what it will cost."""

from collections.abc import Sequence

import numpy as np

from jaxrl_apdac.ops.trees import Named, bytes_of, size_of
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.april_evaluation import ControlEvaluation
from jaxrl_apdac.studies.april_settings import AprilSettings
from jaxrl_apdac.studies.april_trainer import april_trainer, describe_network
from jaxrl_apdac.studies.off_policy_costs import is_large, off_policy_costs
from jaxrl_apdac.studies.study import RunOptions, Study
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.job import Job, Tick
from jaxrl_apdac.training.machine import gigabytes

_PACKED = 0.25  # twice what Walker2D's frames keep of their size; the other tasks' keep less


def april_study(settings: AprilSettings, options: RunOptions, execution: Execution) -> Study:
    settings = settings.resolve()
    _, trainer = april_trainer(settings, execution)
    trainer.make_env(np.zeros(1, np.int32))  # a missing extra is refused before any writing
    evaluation = ControlEvaluation(settings, execution)

    def curve(
        seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Record]:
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
    maps = settings.feature_maps(settings.image_size or 0, settings.task.channels)
    costs = off_policy_costs(trainer, execution, options, maps, options.budget(settings), _PACKED)
    return Study(
        job=Job(
            trainer,
            curve,
            score,
            curve_from_zero=True,
            large=is_large(trainer),
            learns_from=trainer.learns_from,
        ),
        settings=settings,
        record=record,
        **costs._asdict(),
        remedy=(
            f"Each seed's replay takes {gigabytes(bytes_of(replay))} (--replay-size) and its "
            f"weights {gigabytes(bytes_of(agent))} (--preset small has fewer). Lower one of these "
            "or --batch-size."
        ),
        short_run=f"--algo {settings.algo} --preset small",
    )
