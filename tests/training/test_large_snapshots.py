import time
import weakref

import numpy as np

from jaxrl_apdac.runs.checkpoints import Checkpoints
from jaxrl_apdac.runs.folder import open_seeds
from jaxrl_apdac.training import loop
from jaxrl_apdac.training.status import Status
from tests.counting import bare_plan, counting_experiment


def test_the_host_holds_one_large_snapshot_at_a_time_in_saving_and_in_resuming(
    tmp_path, monkeypatch
):
    copies, held = [], []

    def snapshot():
        held.append(sum(copy() is not None for copy in copies))
        copies.append(weakref.ref(replay := np.zeros(100)))
        return {"replay": replay}

    def save(self, step, arrays, hurry):
        time.sleep(0.05)  # a disk is slower than a copy
        (self._folder / str(step)).mkdir(parents=True)

    class Trainer:
        steps_per_iteration = 1

        def start(self, seeds, step, snapshots, *, fresh_games, tick):
            list(map(len, snapshots or ()))
            return self

        def advance(self, tick):
            return [{}, {}, {}]

        def snapshot(self, index):
            return snapshot()

        def weights(self, which):
            return {}

    monkeypatch.setattr(Checkpoints, "save", save)
    monkeypatch.setattr(Checkpoints, "load", lambda self, step: snapshot())
    experiment = counting_experiment(
        Trainer(), lambda *_: [{}] * 3, lambda *_: [{"returns": {}}] * 3, large_snapshots=True
    )
    record = {"study": "", "network": {}, "settings": {}, "evaluation": {"episodes": 1}}
    for steps in (1, 2):
        with open_seeds(tmp_path, range(6), record | {"steps": steps}) as folders:
            plan = bare_plan(steps, eval_every=9, save_every=9, groups=2)
            loop.train(experiment, plan, folders, Status())
    assert len(held) == 6 * 4  # each seed is saved, checked, restored and saved
    assert max(held) == 0
