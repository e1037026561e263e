"""APRiL on Atari: from settings to a job, with what it will cost."""

import shlex
from collections.abc import Sequence

from jaxrl_apdac.envs.atari.emulator import SIDE, STACK
from jaxrl_apdac.ops.trees import Named, bytes_of, size_of
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.atari_evaluation import SETS, AtariEvaluation
from jaxrl_apdac.studies.atari_settings import AtariSettings
from jaxrl_apdac.studies.atari_trainer import Arcade, atari_trainer
from jaxrl_apdac.studies.off_policy_costs import is_large, off_policy_costs
from jaxrl_apdac.studies.study import RunOptions, Study
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.job import Job, Tick
from jaxrl_apdac.training.machine import gigabytes


def atari_study(settings: AtariSettings, options: RunOptions, execution: Execution) -> Study:
    """From resolved settings."""
    arcade = Arcade.for_training(settings, execution.threads)
    trainer, evaluation = atari_trainer(arcade, execution), AtariEvaluation(arcade, execution)

    def curve(
        seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Record]:
        return evaluation.curve(seeds, step, weights, options.curve_episodes, tick)

    def score(
        seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Record]:
        return evaluation.score(seeds, step, weights, options.eval_episodes, tick)

    agent, replay = trainer.template
    record = {
        "study": "atari",
        "settings": settings.record(),
        "departures": settings.departures(),
        "network": evaluation.description,
        "parameters": size_of(trainer.policy_of(agent)),
        "evaluation": {"sets": list(SETS)},
    }
    values, products = settings.feature_maps(SIDE, STACK)
    maps = (values, len(settings.agents) * products)  # the agents learn in turn
    costs = off_policy_costs(trainer, execution, options, maps, options.budget(settings))
    background = f"--videos {shlex.quote(str(settings.videos))}" if settings.videos else None
    return Study(
        job=Job(
            trainer,
            curve,
            score,
            restarts_games=True,
            large=is_large(trainer),
            learns_from=trainer.learns_from,
        ),
        settings=settings,
        record=record,
        **costs._asdict(),
        remedy=(
            f"Each seed's replay takes {gigabytes(bytes_of(replay))}. Lower --replay-size or "
            "--batch-size, or use --preset fast, whose attention is smaller."
        ),
        short_run=f"--algo {settings.algo} --preset small "
        + (background or f"--background {settings.background}"),
        prepare=lambda: arcade.background("train"),
    )
