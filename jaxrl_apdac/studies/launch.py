"""From a study and its options to a run on disk."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import jax

from jaxrl_apdac.runs.folder import check_settings
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.study import RunOptions, Study
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.job import Schedule
from jaxrl_apdac.training.tuning import Tuning

_PACKAGES = (
    "jaxrl-apdac",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "envpool",
    "numpy",
)


@dataclass(frozen=True)
class Plan:
    folder: Path
    seeds: range
    schedule: Schedule
    record: Record
    """What every seed's `run.json` holds."""


def plan_run(study: Study, options: RunOptions, tuning: Tuning, command: Sequence[str]) -> Plan:
    """Check that the run fits this machine and what is on disk. Nothing is written."""
    steps, folder = options.budget(study.settings), options.folder(study.settings)
    schedule = Schedule(
        steps=steps,
        eval_every=options.eval_every or max(steps // 50, 16_000),
        save_every=options.save_every,
        groups=tuning.groups,
        fresh_games=options.fresh_games,
    )
    evaluation = {
        "every": schedule.eval_every,
        "curve_episodes": options.curve_episodes,
        "episodes": options.eval_episodes,
    }
    record: Record = study.record | {
        "steps": steps,
        "evaluation": study.record["evaluation"] | evaluation,
        "command": ["jaxrl-apdac", *command],
        "versions": versions(),
        "device": machine.describe_device(),
        "device_count": 1,
        "precision": tuning.precision,
    }
    check_settings(folder, record)
    machine.check_memory(study.memory(options.seeds), study.remedy)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    return Plan(folder, seeds, schedule, record)


def versions() -> dict[str, str]:
    installed = {
        name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)
    }
    return {"python": platform.python_version()} | installed


def cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has chosen a place for them."""
    if jax.config.jax_compilation_cache_dir is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "jaxrl_apdac"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
