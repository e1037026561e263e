"""A trainer whose whole state is a counter, and a study around it."""

from types import SimpleNamespace

import numpy as np

from jaxrl_apdac.runs.records import read_scores
from jaxrl_apdac.studies.catalog import Run
from jaxrl_apdac.studies.study import RunOptions, Study
from jaxrl_apdac.training.job import Job
from jaxrl_apdac.training.machine import Memory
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


def counting_run(out, trainer=None, study=(), **options):
    """It goes to `out/count/run`. `study` replaces fields of the study."""
    settings = SimpleNamespace(record=lambda: SETTINGS, run_name=lambda: "run")
    record = {"study": "counting", "settings": SETTINGS, "departures": {}, "parameters": 1}
    fields = {
        "job": Job(trainer or Counting(), curve, score),
        "settings": settings,
        "record": record | {"network": {}, "evaluation": {}},
        "memory": lambda seeds: Memory(seeds, 0),
        "disk": 1000,
        "remedy": "Count less.",
        "steps_per_core_second": 1e9,
        "short_run": "",
    }
    options = RunOptions(**{"out": out, "steps": 20, "eval_episodes": 1} | options)
    return Run(options, settings, lambda execution: Study(**fields | dict(study)))


def assert_complete(seed, steps):
    assert [(row["step"], row["count"]) for row in rows(seed)] == [
        (step, step) for step in range(10, steps + 1, 10)
    ]
    assert read_scores(seed) == {"step": steps, "returns": {"test": [steps]}}
