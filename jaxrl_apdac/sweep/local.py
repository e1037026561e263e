"""Runs jobs on this machine: one on each GPU, one on a TPU VM, or as many as fit a CPU."""

import os
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

import psutil
import submitit

from jaxrl_apdac.sweep.ledger import Ledger, alive, has_owner, new_batch, shielded, supervise
from jaxrl_apdac.sweep.plan import Cost, Job
from jaxrl_apdac.sweep.supervisor import Attempt
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.machine import gpu_job_variables

_CENTURY = 100 * 365 * 24 * 60  # minutes; submitit's local jobs must have a limit


class Slot(NamedTuple):
    """The part of this machine that one job uses."""

    gpu: str | None
    cores: list[int]


class Hardware(NamedTuple):
    platform: str
    gpus: list[str]
    cores: list[int]
    memory: int

    @staticmethod
    def find() -> "Hardware":
        """Describe this machine without starting a GPU or TPU, which the jobs will need.

        The caller must have confined JAX to the CPU.
        """
        wanted = os.environ.get("JAX_PLATFORMS", "").split(",")[0]
        gpus = _gpus() if wanted in ("", "cuda", "gpu") else []
        tpu = wanted == "tpu" or (not wanted and find_spec("libtpu") is not None)
        process = psutil.Process()
        cores = sorted(process.cpu_affinity()) if psutil.LINUX else range(machine.cores())
        platform = "gpu" if gpus else "tpu" if tpu else "cpu"
        memory = int(machine.free_memory()["host memory"])
        return Hardware(platform, gpus, list(cores)[: machine.cores()], memory)

    def free_slots(self, busy: Sequence[Slot], jobs: int, memory_each: int) -> list[Slot]:
        """Find slots for up to `jobs` more jobs beside the `busy` ones."""
        if self.gpus:
            slots = map(Slot, self.gpus, _split(self.cores, len(self.gpus)))
            return [slot for slot in slots if all(slot.gpu != x.gpu for x in busy)][:jobs]
        if self.platform == "tpu":
            return [] if busy else [Slot(None, self.cores)][:jobs]
        taken = {core for slot in busy for core in slot.cores}
        cores = [core for core in self.cores if core not in taken]
        count = min(jobs, len(cores), max(self.memory // memory_each, 1) - len(busy))
        return [Slot(None, share) for share in _split(cores, count)]


class Local:
    """The `Engine` that runs each job as a process on this machine."""

    longest_pause = 0.5

    def __init__(
        self,
        name: str,
        ledger: Ledger,
        program: list[str],
        hardware: Hardware,
        costs: Mapping[Job, Cost],
        say: Callable[[str], None],
    ) -> None:
        self._name, self._ledger, self._program, self._hardware = name, ledger, program, hardware
        self._memory_each = max((sum(cost.memory) for cost in costs.values()), default=1)
        self._say = say
        self._batches: set[str] = set()
        self._signalled: set[tuple[int, bool]] = set()
        self._submitted: list[submitit.Job[Any]] = []

    def start(self, jobs: Sequence[Job], live: Sequence[Attempt]) -> list[Job]:
        self._submitted = [
            job for job in self._submitted if not job.done()
        ]  # this reaps ended jobs
        busy = [Slot(attempt.gpu, attempt.cores) for attempt in live if _is_here(attempt)]
        slots = self._hardware.free_slots(busy, len(jobs), self._memory_each)
        for job, slot in zip(jobs, slots, strict=False):
            self._submit(job, slot)
        return list(jobs[: len(slots)])

    def stop(self, live: Sequence[Attempt], at_once: bool) -> list[Attempt]:
        """Signal this sweep's jobs and those of any sweep that has died, but no others."""
        ours = [x for x in live if _is_here(x) and (x.batch in self._batches or not has_owner(x))]
        for attempt in ours:
            if (
                attempt.pid
                and not attempt.outcome
                and (attempt.pid, at_once) not in self._signalled
            ):
                if not self._signalled:
                    self._say("The jobs are saving. A second Ctrl-C kills them.")
                self._signalled.add((attempt.pid, at_once))
                with suppress(ProcessLookupError):
                    os.kill(attempt.pid, signal.SIGKILL if at_once else signal.SIGTERM)
        return ours

    def _submit(self, job: Job, slot: Slot) -> None:
        attempt = self._ledger.begin(job, new_batch(self._name))
        attempt.gpu, attempt.cores = slot
        self._batches.add(attempt.batch)
        # submitit hides every GPU from a local job, so the variable is always set again.
        variables = {"CUDA_VISIBLE_DEVICES": slot.gpu or os.environ.get("CUDA_VISIBLE_DEVICES")}
        if slot.gpu:
            variables |= gpu_job_variables()
        executor = submitit.LocalExecutor(self._ledger.batch_folder(attempt.batch))
        executor.update_parameters(timeout_min=_CENTURY, stderr_to_stdout=True)
        with shielded():
            submitted = executor.submit(supervise(job, attempt, self._program, variables))
        self._submitted.append(submitted)
        while not alive([attempt]) and not submitted.done():
            time.sleep(0.05)


def _is_here(attempt: Attempt) -> bool:
    return attempt.index is None and attempt.host == socket.gethostname()


def _gpus() -> list[str]:
    if find_spec("jax_plugins") is None:  # where JAX finds its CUDA support
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in visible.partition(",-")[0].split(",")]
        return [] if names[0].startswith("-") else [name for name in names if name]
    return [str(number) for number in range(machine.nvidia_gpus())]


def _split(cores: list[int], count: int) -> list[list[int]]:
    """Divide the cores evenly. The shares overlap only if there are fewer cores than shares."""
    starts = [len(cores) * number // count for number in range(count)]
    ends = [*starts[1:], len(cores)]
    return [cores[start : max(end, start + 1)] for start, end in zip(starts, ends, strict=False)]
