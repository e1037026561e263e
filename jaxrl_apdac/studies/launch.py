"""From checked flags to a run on disk."""

import errno
import gc
import platform
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from importlib import metadata
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import jax

from jaxrl_apdac.caching import cache_root
from jaxrl_apdac.runs.folder import check_unlocked, open_seeds
from jaxrl_apdac.runs.records import Record, read_metrics
from jaxrl_apdac.runs.stored import check_settings, stored_seeds
from jaxrl_apdac.runs.wandb_view import WandbView, check_wandb
from jaxrl_apdac.studies.catalog import Run
from jaxrl_apdac.studies.study import RunOptions, Study, check_counts
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.disk import Disk, check_disk, check_writable
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.hosts import Host, wait_for_other_hosts
from jaxrl_apdac.training.job import Schedule, Status, Wave
from jaxrl_apdac.training.loop import train
from jaxrl_apdac.training.waves import memory_for, seeds_at_once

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
    study: Study
    options: RunOptions
    folder: Path
    host: Host
    seeds: range
    """This host's, which may be none."""
    waves: list[tuple[int, ...]]
    schedule: Schedule
    memory: machine.Memory
    disk: Disk
    record: Record
    """What every seed's `run.json` holds."""
    saved: dict[int, int]
    """The step at which each seed stands."""


class Outcome(NamedTuple):
    plan: Plan
    failures: dict[int, str]
    """Why each diverged seed has no score."""
    stopped_at: dict[int, int]
    """The saved step of each seed that a stop left unfinished."""


def launch(
    run: Run,
    command: Sequence[str],
    status: Status | None = None,
    *,
    announce: Callable[[Plan], object] = lambda plan: None,
    during: Callable[[Plan], AbstractContextManager[object]] = lambda plan: nullcontext(),
) -> Outcome:
    """Check, prepare and train, until all is done or `status.stop` is set.

    It prints nothing and changes nothing global. `announce` hears the plan once all checks have
    passed, which is where a dry run ends, and `during` surrounds the training.
    """
    check_counts(run.settings)
    options, status = run.options, status or Status()
    seeds = Host.find(options.host).share(options.seed_numbers())
    execution = Execution.choose(options.precision, options.seed_batching)
    execution = execution.spread(len(seeds), jax.local_device_count())
    plan = plan_run(run.study(execution), options, execution, command)
    announce(plan)
    if options.dry_run:
        return Outcome(plan, {}, {})
    if plan.seeds:
        plan.study.prepare()
        with during(plan):
            train_waves(plan, status)
    wait_for_other_hosts(status.stop)
    steps = plan.schedule.steps
    unfinished = {
        seed: stored.step(steps)
        for seed, stored in stored_seeds(plan.folder, plan.seeds).items()
        if seed not in status.failures and not stored.is_scored(steps, options.eval_episodes)
    }
    return Outcome(plan, status.failures, unfinished)


def plan_run(
    study: Study, options: RunOptions, execution: Execution, command: Sequence[str]
) -> Plan:
    """Check that the run fits this machine and what is on disk. Nothing is written."""
    steps, folder = options.budget(study.settings), options.folder(study.settings)
    host = Host.find(options.host)
    seeds = host.share(options.seed_numbers())
    at_once = (
        seeds_at_once(len(seeds), execution.devices, study.memory, study.remedy) if seeds else 1
    )
    schedule = Schedule(
        steps=steps,
        eval_every=options.eval_every or max(steps // 50, 16_000),
        save_every=options.save_every,
        devices=min(execution.devices, at_once),
        groups=execution.groups,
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
        "command": ["jaxrl-apdac", *command] if command else ["jaxrl_apdac.train"],
        "versions": versions(),
        "device": machine.describe_device(),
        "device_count": schedule.devices,
        "precision": execution.precision,
    }
    if not options.dry_run:
        check_writable(folder)
        check_unlocked(folder, seeds)
    check_settings(folder, record)
    saved = {}
    for seed, stored in stored_seeds(folder, seeds).items():
        stored.check(seed, record)
        saved[seed] = stored.step(steps)
        if saved[seed]:
            read_metrics(stored.path)  # so that damage is named before any seed has changed
    disk = check_disk(folder, saved, steps, study.disk)
    if options.wandb and not options.dry_run:
        check_wandb()
    # Trained seeds come last, so that the others fill the fewest waves.
    waves = list(batched(sorted(seeds, key=lambda seed: saved[seed] >= steps), at_once))
    memory = memory_for(at_once, schedule.devices, study.memory)
    return Plan(study, options, folder, host, seeds, waves, schedule, memory, disk, record, saved)


def train_waves(plan: Plan, status: Status) -> None:
    status.steps |= plan.saved
    for number, seeds in enumerate(plan.waves, 1):
        if status.stop.is_set():
            return
        if number > 1:
            gc.collect()  # a cycle could keep the last wave's replay alive
        status.wave, status.latest = Wave(number, len(plan.waves), seeds), {}
        try:
            _train_wave(plan, seeds, status)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            fewer = " Or train fewer seeds at a time, with --seeds and --first-seed."
            remedy = plan.study.remedy + (fewer if len(seeds) > plan.schedule.devices else "")
            raise OSError(f"the device ran out of memory. {remedy}") from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(
                f"could not write to {plan.folder}: {error.strerror}. Earlier checkpoints are "
                "intact."
            ) from None


def _train_wave(plan: Plan, seeds: Sequence[int], status: Status) -> None:
    """Only this wave's seeds hold locks and open files."""
    with ExitStack() as closing:
        folders = closing.enter_context(open_seeds(plan.folder, seeds, plan.record))
        if plan.options.wandb:
            view = closing.enter_context(WandbView(status.say))
            for folder in folders:
                folder.on_saved = view.update
        train(plan.study.job, plan.schedule, folders, status)


def versions() -> dict[str, str]:
    installed = {
        name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)
    }
    return {"python": platform.python_version()} | installed


def cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has chosen a place for them."""
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_root()))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
