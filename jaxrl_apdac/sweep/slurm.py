"""Runs jobs on a cluster, as Slurm job arrays."""

import itertools
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.sweep.file import Resources
from jaxrl_apdac.sweep.ledger import Ledger, ask_slurm, new_batch, shielded, supervise
from jaxrl_apdac.sweep.plan import Job
from jaxrl_apdac.sweep.supervisor import Attempt
from jaxrl_apdac.training.machine import gpu_job_variables

_WANTED_CORES = 16  # with fewer, a GPU spends much of its time waiting for the simulators
_TEMPORARY = re.compile(r"/\.tmp[A-Za-z0-9]{6}(/|$)")  # a folder that uv deletes when it ends


class Slurm:
    """The `Engine` that submits jobs to Slurm."""

    longest_pause = 30.0

    def __init__(
        self,
        name: str,
        ledger: Ledger,
        program: list[str],
        resources: Resources,
        say: Callable[[str], None],
    ) -> None:
        if not all(map(shutil.which, ("sbatch", "scontrol", "sinfo", "squeue", "srun"))):
            raise InputError(
                "the sweep has a [slurm] table, but Slurm's commands are not on this machine. "
                "Run it on a login node, or remove the table."
            )
        self._name, self._ledger, self._program = name, ledger, program
        self._resources, self._say = resources, say

    def start(self, jobs: Sequence[Job], live: Sequence[Attempt]) -> list[Job]:
        if jobs:
            cores = self._resources.cpus or _default_cores(self._resources)
            size = _array_size(ask_slurm("scontrol", "show", "config"))
            for array in itertools.batched(jobs, size):
                self._submit(array, cores)
        return list(jobs)

    def stop(self, live: Sequence[Attempt], at_once: bool) -> list[Attempt]:
        """Leave the jobs with Slurm, and say how to cancel them."""
        if batches := sorted({attempt.batch for attempt in live if attempt.index is not None}):
            commands = "".join(f"\n  scancel --name {batch}" for batch in batches)
            self._say(f"The jobs stay with Slurm. To cancel them:{commands}")
        return []

    def _submit(self, jobs: Sequence[Job], cores: int) -> None:
        batch, asked = new_batch(self._name), self._resources
        folder = self._ledger.batch_folder(batch)
        executor = submitit.SlurmExecutor(folder, python=shlex.quote(_lasting_python(folder)))
        executor.update_parameters(
            job_name=batch,
            time=asked.time,
            signal_delay_s=asked.save_seconds,
            partition=asked.partition,
            account=asked.account,
            qos=asked.qos,
            constraint=asked.constraint,
            exclude=asked.exclude,
            gres=f"gpu:{asked.gpus}" if asked.uses_gpus else None,
            cpus_per_task=cores,
            mem=asked.memory,
            array_parallelism=asked.max_jobs or len(jobs),
            wckey=None,
            stderr_to_stdout=True,
            additional_parameters={"requeue": True, "ntasks": 1},
            srun_args=[f"--cpus-per-task={cores}"],  # some versions do not pass it on
        )
        attempts = [self._ledger.begin(job, batch) for job in jobs]
        variables, tasks = gpu_job_variables() if asked.uses_gpus else {}, []
        for index, (job, attempt) in enumerate(zip(jobs, attempts, strict=True)):
            attempt.index = index
            tasks.append(supervise(job, attempt, self._program, variables))
        try:
            with shielded():
                submitted = executor.submit_array(tasks)
        except (FailedJobError, FailedSubmissionError) as error:
            cause = "Slurm refused it: " + " ".join(
                str(error).replace("sbatch: error:", "").split()
            )
            for attempt in attempts:
                attempt.outcome, attempt.cause = "failed", cause
                attempt.write()
            return
        self._say(f"Submitted Slurm job {submitted[0].job_id.split('_')[0]}, named {batch}.")


def _lasting_python(folder: Path) -> str:
    """Return an interpreter with this one's packages that still exists when a job starts.

    `uv run --with` makes a temporary environment that only points to others, which last. A copy of
    it in `folder` therefore does the same.
    """
    if not _TEMPORARY.search(sys.prefix):
        return sys.executable
    only_points = "extends-environment" in Path(sys.prefix, "pyvenv.cfg").read_text("utf-8")
    others = [place for place in sys.path if not place.startswith(sys.prefix)]
    if not only_points or any(map(_TEMPORARY.search, others)):
        raise InputError(
            "uv deletes this command's packages when it ends, which may be before Slurm starts the "
            "jobs. Run it in a checkout without --isolated, --no-cache or UV_NO_CACHE, or in a "
            "virtual environment."
        )
    copy = shutil.copytree(sys.prefix, folder / "python", symlinks=True)
    return str(copy / Path(sys.executable).relative_to(sys.prefix))


def _default_cores(asked: Resources) -> int:
    """Return 16, or the cores of the largest node that could take the job if that has fewer."""
    gpu_type = asked.gpus.rpartition(":")[0]
    wanted_gpu = f"gpu:{gpu_type}:" if gpu_type else "gpu:"
    sizes = []
    for line in ask_slurm("sinfo", "--noheader", "--exact", "--format=%P|%c|%G").splitlines():
        partition, cores, devices = line.split("|", 2)
        if asked.partition:
            eligible = partition.removesuffix("*") in asked.partition.split(",")
        else:
            eligible = partition.endswith("*")  # which marks the default partition
        if eligible and (wanted_gpu in devices or not asked.uses_gpus):
            sizes.append(int(cores.removesuffix("+")))
    # If no node fits, Slurm refuses the job and gives its reason.
    return min(max(sizes, default=_WANTED_CORES), _WANTED_CORES)


def _array_size(config: str) -> int:
    """Return the most tasks that one array may have. A cluster without arrays reports 0."""
    limits = re.findall(r"(?:MaxArraySize *= *|max_array_tasks=)(\d+)", config)
    return max(min(map(int, limits), default=1000), 1)
