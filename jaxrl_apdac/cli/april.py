"""`april`: train on the control tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxrl_apdac.cli.parsing import parse
from jaxrl_apdac.cli.training import run_study
from jaxrl_apdac.studies.april_settings import AprilSettings
from jaxrl_apdac.studies.catalog import AprilOptions, april_run


@dataclass(frozen=True)
class _Flags:
    """Train APRiL, an ablation or a baseline on a control task. The same command resumes."""

    run: AprilOptions
    learning: AprilSettings


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "april", argv)
    return run_study(april_run(flags.run, flags.learning), ["april", *argv])
