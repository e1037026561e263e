"""From checked settings to a run on disk: build the experiment, plan it, and train."""

import errno
import gc
import platform
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib import metadata
from itertools import batched
from typing import Any

import jax

from jaxrl_apdac.base.config import settings_of
from jaxrl_apdac.base.interface import InputError, SettingError
from jaxrl_apdac.base.paths import cache_root
from jaxrl_apdac.runs.folder import check_unlocked, open_seeds
from jaxrl_apdac.runs.records import RunRecord, read_metrics
from jaxrl_apdac.runs.stored import (
    check_code,
    check_network,
    check_settings,
    furthest_run,
    stored_seeds,
)
from jaxrl_apdac.runs.wandb_view import WandbView, check_wandb
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.execution import (
    Execution,
    Host,
    wait_for_other_hosts,
    warn_if_tied_to_a_pod,
)
from jaxrl_apdac.training.experiment import Experiment, Plan
from jaxrl_apdac.training.loop import train
from jaxrl_apdac.training.machine import (
    check_disk,
    check_writable,
    explaining_out_of_memory,
    require_cuda_if_asked,
)
from jaxrl_apdac.training.memory import check_arrays_fit, estimate_memory, memory_for, seeds_at_once
from jaxrl_apdac.training.settings import Settings
from jaxrl_apdac.training.status import Status, Wave

type Builder = Callable[[Settings[Any], Execution], Experiment]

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


def prepare_run(
    settings: Settings[Any], build: Builder, command: Sequence[str]
) -> tuple[Experiment, Plan]:
    """Everything that a dry run does. `command` is recorded, and is empty in a program."""
    require_cuda_if_asked()
    warn_if_tied_to_a_pod()
    options = settings.options
    seeds = Host.find(options.host).share(options.seed_numbers())
    execution = Execution.choose(options.precision, options.seed_batching)
    execution = execution.spread(len(seeds), jax.local_device_count())
    experiment = build(settings, execution)
    _refuse_idle_flags(settings)
    return experiment, plan_run(settings, experiment, execution, command)


def _refuse_idle_flags(settings: Settings[Any]) -> None:
    """Building has traced a user's agent, so every setting that it uses has been read."""
    if settings.read and not furthest_run(settings.folder):
        fields = settings_of(settings.method.config)
        for name in settings.flags:
            if name in fields and name not in settings.read:
                raise SettingError(name, f"has no effect, as {settings.method.name} never reads it")


def launch(experiment: Experiment, plan: Plan, status: Status) -> dict[int, int]:
    """Train until all is done or `status.stop` is set. It prints nothing and sets nothing global.

    Returns the saved step of each seed that a stop has left unfinished.
    """
    if plan.seeds:
        train_waves(experiment, plan, status)
    wait_for_other_hosts(status.stop)
    episodes = plan.options.eval_episodes
    return {
        seed: stored.step(plan.steps)
        for seed, stored in stored_seeds(plan.folder, plan.seeds).items()
        if seed not in status.failures and not stored.is_scored(plan.steps, episodes)
    }


def plan_run(
    settings: Settings[Any], experiment: Experiment, execution: Execution, command: Sequence[str]
) -> Plan:
    """Check that the run fits this machine and what is on disk. Nothing is written."""
    options, steps, folder = settings.options, settings.budget, settings.folder
    host = Host.find(options.host)
    seeds = host.share(options.seed_numbers())
    if seeds:
        check_arrays_fit(experiment.footprint, experiment.remedy)
    eval_every = options.eval_every or max(steps // 50, 16_000)
    record: RunRecord = {
        "study": settings.family,
        "settings": check_settings(folder, settings.recorded, settings.declared_defaults),
        "chosen": list(settings.chosen),
        "departures": settings.departures,
        "network": experiment.network,
        "parameters": experiment.parameters,
        "steps": steps,
        "evaluation": {
            **experiment.sets,
            "every": eval_every,
            "curve_episodes": options.curve_episodes,
            "episodes": options.eval_episodes,
        },
        "command": ["jaxrl-apdac", *command] if command else ["jaxrl_apdac.train"],
        "versions": versions(),
        "device": machine.describe_device(),
        "device_count": execution.devices,
        "precision": execution.precision,
    }
    if settings.origin:
        record["origin"] = settings.origin
    if settings.initial:
        record["init_from"] = settings.initial.record
    if not options.dry_run:
        check_writable(folder)
        check_unlocked(folder, seeds)
    check_network(folder, record)
    code, same_code = check_code(folder, settings.code, accepted=options.same_code)
    if code or same_code:
        record["code"], record["same_code"] = code, same_code
    saved = {}
    for seed, stored in stored_seeds(folder, seeds).items():
        stored.check(seed, record)
        saved[seed] = stored.step(steps)
        if settings.initial and settings.initial.is_lost and not saved[seed]:
            source = settings.initial.record
            raise InputError(
                f"seed {seed} has not begun, and the policy that this run started from is no "
                f"longer at {source['path']}. Give --init-from that policy as it was at step "
                f"{source['step']:,}, or start another run with --name."
            )
        if saved[seed]:
            read_metrics(stored.path)  # so that damage is named before any seed has changed
    disk = check_disk(folder, saved, steps, experiment.disk)
    if options.wandb and not options.dry_run:
        check_wandb()
    # This may compile, so it follows the quick checks.
    memory = estimate_memory(experiment.footprint, experiment.remedy, len(seeds), execution.devices)
    at_once = seeds_at_once(len(seeds), execution.devices, memory)
    devices = record["device_count"] = min(execution.devices, at_once)
    # Trained seeds come last, so that the others fill the fewest waves.
    waves = list(batched(sorted(seeds, key=lambda seed: saved[seed] >= steps), at_once))
    return Plan(
        options=options,
        folder=folder,
        host=host,
        saved=saved,
        waves=waves,
        steps=steps,
        eval_every=eval_every,
        devices=devices,
        groups=execution.groups,
        memory=memory_for(at_once, devices, memory),
        disk=disk,
        record=record,
    )


def train_waves(experiment: Experiment, plan: Plan, status: Status) -> None:
    status.steps |= plan.saved
    for number, seeds in enumerate(plan.waves, 1):
        if status.stop.is_set():
            return
        if number > 1:
            gc.collect()  # a cycle could keep the last wave's replay alive
        status.wave, status.latest = Wave(number, len(plan.waves), seeds), {}
        fewer = " Or train fewer seeds at a time, with --seeds and --first-seed."
        remedy = experiment.remedy + (fewer if len(seeds) > plan.devices else "")
        try:
            with explaining_out_of_memory(remedy):
                _train_wave(experiment, plan, seeds, status)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(
                f"could not write to {plan.folder}: {error.strerror}. Earlier checkpoints are "
                "intact."
            ) from None


def _train_wave(experiment: Experiment, plan: Plan, seeds: Sequence[int], status: Status) -> None:
    """Only this wave's seeds hold locks and open files."""
    with ExitStack() as closing:
        folders = closing.enter_context(open_seeds(plan.folder, seeds, plan.record))
        if plan.options.wandb:
            view = closing.enter_context(WandbView(status.say))
            for folder in folders:
                folder.on_saved = view.update
        train(experiment, plan, folders, status)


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
