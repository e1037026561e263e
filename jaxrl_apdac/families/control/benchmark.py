"""APRiL's updates a second, and how much of an iteration goes to anything else."""

from collections.abc import Iterator
from functools import partial

from jaxrl_apdac.benchmark.isolation import Result, isolated
from jaxrl_apdac.benchmark.parts import Setup, Sizes
from jaxrl_apdac.benchmark.timing import measured, seconds_per_call
from jaxrl_apdac.families.control.family import CONTROL
from jaxrl_apdac.families.control.trainer import control_trainer
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.training.execution import Execution


def iterations(setup: Setup, sizes: Sizes) -> Iterator[Result]:
    """One seed of `small` on a CPU, and the paper's five of `full` elsewhere."""
    preset, seeds = ("small", 1) if setup.cpu else ("full", min(sizes.seeds, 5))
    for task in CONTROL.names():
        name = f"APRiL {preset}, {task}"
        try:
            yield isolated(partial(_iteration, name, task, preset, seeds, setup.execution))
        except InputError as error:  # MuJoCo is optional
            yield Result(name, 0, 0, note=str(error))


PARTS = {"april": iterations}


def _iteration(name: str, task: str, preset: str, seeds: int, execution: Execution) -> Result:
    """Collecting is simulating, drawing, acting and storing. Nothing is evaluated or saved."""
    _, trainer = control_trainer(CONTROL.resolve(task, preset=preset), execution)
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
    return measured(name, seeds * trainer.steps_per_iteration / whole, note)
