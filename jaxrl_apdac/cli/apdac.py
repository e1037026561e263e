"""`apdac`: train on Procgen."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxrl_apdac.cli.parsing import parse
from jaxrl_apdac.cli.training import run_study
from jaxrl_apdac.studies.procgen import procgen_study
from jaxrl_apdac.studies.procgen_settings import ProcgenSettings
from jaxrl_apdac.studies.study import RunOptions
from jaxrl_apdac.training.tuning import Tuning


@dataclass(frozen=True)
class _Flags:
    """Train APDAC or a baseline on Procgen. The same command resumes."""

    run: RunOptions
    learning: ProcgenSettings


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "apdac", argv)
    tuning = Tuning.choose(flags.run.precision, flags.run.seed_batching)
    study = procgen_study(flags.learning, flags.run, tuning)
    return run_study(study, flags.run, tuning, ["apdac", *argv])
