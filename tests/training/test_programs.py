"""The programs that are counted are the ones that training calls, on the same shapes."""

import pytest

from jaxrl_apdac.families.ppo.settings import PROCGEN
from jaxrl_apdac.families.registry import build_experiment
from jaxrl_apdac.training.execution import Execution
from tests import april_tiny, atari_tiny, tiny
from tests.recording import record_calls, signature, train_once


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "batching", "names"),
    [
        (
            PROCGEN.resolve(**tiny.SETTINGS, algo="daac"),
            "auto",
            "act, begin an update, minibatch of phase 1, minibatch of phase 2, end an update",
        ),
        (april_tiny.tiny("baseline"), "vmap", "act, 2 updates"),
        (atari_tiny.tiny("baseline"), "auto", "act, update"),
    ],
    ids=["procgen", "control", "atari"],
)
def test_the_listed_programs_are_called_in_training(settings, batching, names, monkeypatch):
    calls = record_calls(monkeypatch)
    execution = Execution.for_platform("gpu").overridden("auto", batching)
    experiment = build_experiment(settings, execution)
    train_once(experiment, seeds=2)
    programs = list(experiment.footprint.programs(2))
    assert ", ".join(program.name for program in programs) == names
    for program in programs:
        assert (program.function, signature(program.arguments, {})) in calls, program.name
