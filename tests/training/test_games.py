import numpy as np

from jaxrl_apdac.base.interface import TimeStep
from jaxrl_apdac.runs.migrate import complete_checkpoint
from jaxrl_apdac.training.games import Games


def test_seeds_resume_together_when_only_some_saved_an_array():
    restored = {}

    class Remembering:
        def __init__(self, streams):
            self.never = np.zeros(len(streams), bool)

        def restore(self, snapshot, progress):
            restored.update(snapshot)
            return TimeStep(self.never, self.never * 0.0, self.never, self.never, {})

    own = {"streams": np.array([7]), "returns": np.zeros(1), "episode_lengths": np.zeros(1, int)}
    older = own | {"actions": np.array([[1]])}
    newer = own | {"actions": np.array([[2, 3]]), "clock": np.array([5])}
    Games(Remembering, [0, 1], 1, 64, [older, newer], lambda share: None)
    np.testing.assert_equal(restored, {"actions": [[1, 0], [2, 3]], "clock": [0, 5]})


class EndsEveryThirdStep:
    def __init__(self, streams):
        self.time = np.zeros(len(streams), int)

    def reset(self):
        return TimeStep(self.time, self.time * 0.0, self.time % 3 == 0, self.time < 0)

    def step(self, actions):
        self.time = self.time + 1
        return self.reset()

    def snapshot(self):
        return {"time": self.time}

    def restore(self, snapshot, progress):
        self.time = snapshot["time"]
        return self.reset()


def test_episode_lengths_survive_a_checkpoint_and_are_left_out_while_unknown():
    def lengths_after(games, steps):
        for _ in range(steps):
            games.step(None)
        return [row.get("x/episode_length") for row in games.report("x")]

    games = Games(EndsEveryThirdStep, [0, 1], 1, 0, None, None)
    assert lengths_after(games, 2) == [None, None]
    older, newer = games.snapshot()
    del older["episode_lengths"]
    older = complete_checkpoint(older, "gymnasium")
    resumed = Games(EndsEveryThirdStep, [0, 1], 1, 2, [older, newer], None)
    assert lengths_after(resumed, 1) == [None, 3]
    assert lengths_after(resumed, 3) == [3, 3]
