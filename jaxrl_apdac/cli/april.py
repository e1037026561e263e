"""`april`: train on the control tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxrl_apdac.cli.parsing import parse
from jaxrl_apdac.cli.training import run_study
from jaxrl_apdac.studies.april import april_study
from jaxrl_apdac.studies.april_settings import AprilSettings
from jaxrl_apdac.studies.study import RunOptions
from jaxrl_apdac.training.tuning import Tuning

_CURVE_STEPS = 1000  # per seed and set, which keeps the curves a small share of a run


@dataclass(frozen=True, kw_only=True)
class _Options(RunOptions):
    """These may change when a run resumes."""

    steps: int | None = None
    """Per seed, such as 500k, rounded down to whole iterations. Default: the preset's."""
    name: str | None = None
    """Default: the algorithm, with any other preset, and "shift" under --random-shift."""
    curve_episodes: int | None = None  # type: ignore[assignment]  # settled in `run`
    """Scenes per seed and set at each point of the curves. Default: 50, and 5 for walker."""
    fresh_games: bool = False
    """On resuming, begin new episodes instead of finishing the old."""


@dataclass(frozen=True)
class _Flags:
    """Train APRiL, an ablation or a baseline on a control task. The same command resumes."""

    run: _Options
    learning: AprilSettings


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "april", argv)
    settings = flags.learning.resolve()
    episodes = flags.run.curve_episodes or max(_CURVE_STEPS // settings.task.time_limit, 5)
    options = replace(flags.run, curve_episodes=episodes)
    tuning = Tuning.choose(options.precision, options.seed_batching)
    return run_study(april_study(settings, options, tuning), options, tuning, ["april", *argv])
