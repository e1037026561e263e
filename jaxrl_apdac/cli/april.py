"""`april`: train on the control tasks or on Atari."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxrl_apdac.cli.parsing import parse
from jaxrl_apdac.cli.training import run_study
from jaxrl_apdac.studies.catalog import AprilFlags, AprilOptions, april_run


@dataclass(frozen=True)
class _Flags:
    """Train APRiL, an ablation or a baseline. The same command resumes."""

    run: AprilOptions
    learning: AprilFlags


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "april", argv)
    return run_study(april_run(flags.run, flags.learning), ["april", *argv])
