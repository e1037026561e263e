"""`evaluate`: score saved policies again, and film them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.cli.flags import parse
from jaxrl_apdac.families.registry import CodeNeededError
from jaxrl_apdac.launch.evaluation import EvaluationOptions, evaluate_run
from jaxrl_apdac.launch.messages import command_line
from jaxrl_apdac.launch.run import cache_compilations


@dataclass(frozen=True, kw_only=True)
class _Flags(EvaluationOptions):
    """Score saved policies, listing every episode. The run's own scores are left as they are."""

    run: Path
    """A run's folder, one seed's folder, a policy.safetensors, or pretrained:NAME."""
    algo: str | None = None
    """FILE.py:NAME of your method, if it has its own network or acts in its own way."""
    env: str | None = None
    """FILE.py:NAME or MODULE:ID of your environment."""


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "evaluate", argv)
    cache_compilations()
    try:
        evaluate_run(flags.run, flags, partial(print, flush=True), env=flags.env, algo=flags.algo)
    except CodeNeededError as error:
        naming = [f"--{name}={reference}" for name, reference in error.named.items()]
        command = command_line("evaluate", *argv, *naming)
        raise InputError(f"{error} If you trust it, run:\n  {command}") from None
    return 0
