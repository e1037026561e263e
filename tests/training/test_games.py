import numpy as np

from jaxrl_apdac.interface import TimeStep
from jaxrl_apdac.training.games import Games


def test_seeds_resume_together_when_only_some_saved_an_array():
    restored = {}

    class Remembering:
        def __init__(self, streams):
            self.never = np.zeros(len(streams), bool)

        def restore(self, snapshot, progress):
            restored.update(snapshot)
            return TimeStep(self.never, self.never * 0.0, self.never, self.never, {})

    own = {"streams": np.array([7]), "returns": np.zeros(1)}
    older = own | {"actions": np.array([[1]])}
    newer = own | {"actions": np.array([[2, 3]]), "clock": np.array([5])}
    Games(Remembering, [0, 1], 1, 64, [older, newer], lambda share: None)
    np.testing.assert_equal(restored, {"actions": [[1, 0], [2, 3]], "clock": [0, 5]})
