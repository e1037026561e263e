"""APRiL's updates a second, and how much of an iteration goes to anything else."""

from jaxrl_apdac.benchmark.isolation import Result
from jaxrl_apdac.benchmark.timing import measured, seconds_per_call
from jaxrl_apdac.studies.april_settings import AprilSettings
from jaxrl_apdac.studies.april_trainer import april_trainer
from jaxrl_apdac.training.execution import Execution


def april_iteration(name: str, settings: AprilSettings, seeds: int, execution: Execution) -> Result:
    """Collecting is simulating, drawing, acting and storing. Nothing is evaluated or saved."""
    _, trainer = april_trainer(settings, execution)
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
