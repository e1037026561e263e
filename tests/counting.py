"""A trainer whose whole state is a counter, and a run around it."""

from types import SimpleNamespace

import numpy as np

from jaxrl_apdac.families.methods import PROCGEN_METHODS
from jaxrl_apdac.launch.run import launch, prepare_run
from jaxrl_apdac.runs.records import read_scores
from jaxrl_apdac.training.experiment import Experiment
from jaxrl_apdac.training.machine import Memory
from jaxrl_apdac.training.memory import Footprint, Working
from jaxrl_apdac.training.settings import RunOptions, Settings
from jaxrl_apdac.training.status import Status
from tests.tiny import rows

SETTINGS = {"env": "count", "num_envs": 1, "rollout_steps": 10}


class Counting:
    steps_per_iteration = 10

    def __init__(self, at_step=lambda seed, step: 0.0):
        self.at_step, self.starts = at_step, []

    def start(self, seeds, step, snapshots, *, fresh_games, tick):
        self.starts.append((list(seeds), step))
        counts = [int(own["count"]) for own in snapshots] if snapshots else [0] * len(seeds)
        return Counters(self, seeds, counts)

    def weights(self, snapshot):
        return snapshot


class Counters:
    def __init__(self, trainer, seeds, counts):
        self.trainer, self.seeds, self.counts = trainer, seeds, counts

    def advance(self, tick):
        tick(0.5)
        self.counts = [count + 10 for count in self.counts]
        own = zip(self.seeds, self.counts, strict=True)
        return [{"count": n, "loss/x": self.trainer.at_step(seed, n)} for seed, n in own]

    def snapshot(self, index):
        return {"count": np.array(self.counts[index])}

    weights = snapshot


def curve(seeds, step, weights, tick):
    return [{"test/return": int(own["count"])} for own in weights]


def score(seeds, step, weights, tick):
    return [{"returns": {"test": [int(own["count"])]}} for own in weights]


def footprint_of(arrays):
    """Of seeds that hold these bytes each, and need no more."""
    return Footprint(
        arrays=arrays,
        programs=lambda seeds: [],
        total=lambda working, seeds: Memory(seeds * arrays, 0),
        generous=Working(0),
    )


def counting_experiment(trainer=None, curve=curve, score=score, **changes):
    fields = {
        "trainer": trainer or Counting(),
        "evaluation": SimpleNamespace(curve=curve, score=score),
        "network": {},
        "parameters": 1,
        "sets": {},
        "footprint": footprint_of(1),
        "disk": 1000,
        "remedy": "Count less.",
    }
    return Experiment(**fields | changes)


def counting_run(out, trainer=None, experiment=(), settings=SETTINGS, **options):
    """The settings and the builder of a run in `out/count/run`, with any changed `experiment`."""
    resolved = Settings(
        family="counting",
        environment=None,
        method=PROCGEN_METHODS["ppo"],
        values=settings,
        recorded=settings,
        departures={},
        options=RunOptions(**{"out": out, "steps": 20, "eval_episodes": 1} | options),
        default_name="run",
    )
    return resolved, lambda *_: counting_experiment(trainer, **dict(experiment))


def run_silently(run, command=(), status=None):
    """The plan, and the seeds that failed or were left unfinished."""
    (experiment, plan), status = prepare_run(*run, command), status or Status()
    stopped_at = {} if plan.options.dry_run else launch(experiment, plan, status)
    return SimpleNamespace(plan=plan, failures=status.failures, stopped_at=stopped_at)


def bare_plan(steps, eval_every, groups=1, **options):
    """Only what the loop reads of a plan."""
    options = RunOptions(**options)
    return SimpleNamespace(
        steps=steps, eval_every=eval_every, groups=groups, devices=1, options=options
    )


def assert_complete(seed, steps):
    assert [(row["step"], row["count"]) for row in rows(seed)] == [
        (step, step) for step in range(10, steps + 1, 10)
    ]
    assert read_scores(seed) == {"step": steps, "returns": {"test": [steps]}}
