"""`apdac`: train on Procgen."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxrl_apdac.cli.parsing import parse
from jaxrl_apdac.cli.training import run_study
from jaxrl_apdac.studies.catalog import apdac_run
from jaxrl_apdac.studies.procgen_settings import ProcgenSettings
from jaxrl_apdac.studies.study import RunOptions


@dataclass(frozen=True)
class _Flags:
    """Train APDAC or a baseline on Procgen or Gymnasium. The same command resumes."""

    run: RunOptions
    learning: ProcgenSettings


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "apdac", argv)
    return run_study(apdac_run(flags.run, flags.learning), ["apdac", *argv])
