"""APRiL's updates a second, and how much of an iteration goes to anything else."""

from collections.abc import Iterator
from functools import partial

from experiments.benchmark.isolation import Result, isolated
from experiments.benchmark.parts import Setup, Sizes, count_seeds
from experiments.benchmark.timing import measured, seconds_per_call, seeds_that_fit
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.control.task import Task
from jaxrl_apdac.envs.control.tasks import TASKS
from jaxrl_apdac.families.april.control import build
from jaxrl_apdac.families.april.control_settings import CONTROL
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.replay_trainer import ReplayTrainer
from jaxrl_apdac.training.settings import Settings


def iterations(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    """One seed of `small` on a CPU, and the paper's five of `full` elsewhere."""
    preset, seeds = ("small", 1) if setup.cpu else ("full", min(sizes.seeds, 5))
    for task in TASKS:
        name = f"APRiL {preset}, {task}"
        try:
            yield isolated(partial(_iteration, name, task, preset, seeds, setup.execution))
        except InputError as error:  # MuJoCo is optional
            yield Result(name, 0, 0, note=str(error))


PARTS = {"april": iterations}


def compiled_runs(sizes: Sizes) -> list[Settings[Task]]:
    """NavWorld needs no extra, and the other tasks' networks are much like its own."""
    return [CONTROL.resolve("navworld", preset="full")]


def _iteration(name: str, task: str, preset: str, seeds: int, execution: Execution) -> Result:
    """Collecting is simulating, drawing, acting and storing. Nothing is evaluated or saved."""
    experiment = build(CONTROL.resolve(task, preset=preset), execution)
    trainer, seeds = experiment.trainer, seeds_that_fit(experiment, seeds)
    assert isinstance(trainer, ReplayTrainer)
    collector = trainer.start(range(seeds), 0, None, fresh_games=False, tick=lambda share: None)
    collecting = seconds_per_call(
        lambda: (collector.collect(), collector.states, collector.replays)
    )

    def learn() -> object:
        collector.learn()
        return collector.states

    learning = seconds_per_call(learn)
    updates, whole = seeds * trainer.cadence.updates, collecting + learning
    note = f"{updates / whole:,.1f} updates/s in all, {collecting / whole:.0%} outside the update"
    speed = seeds * trainer.steps_per_iteration / whole
    return measured(name, speed, f"{count_seeds(seeds)}, {note}")
