"""What a sweep asks of Slurm, with Slurm's answers made up and nothing submitted."""

import shlex
import shutil
import subprocess
import sys
import venv
from types import SimpleNamespace

import pytest
import submitit

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.sweep import slurm
from jaxrl_apdac.sweep.file import read_sweep
from jaxrl_apdac.sweep.ledger import Ledger
from jaxrl_apdac.sweep.plan import plan_jobs
from tests.sweep.helpers import APDAC, STAND_IN, write

NODES = """\
main*|64|(null)
main*|12|gpu:v100:2(S:0-1)
large|96|gpu:h100:8
large|10|gpu:t4:1
tiny|4|(null)
"""


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Submits one job with this `[slurm]` table, and gives its batch parameters and its task."""
    submitted = []

    def submit_array(executor, tasks):
        submitted.append((executor.parameters | {"python": executor.python}, *tasks))
        return [SimpleNamespace(job_id="1_0")]

    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(slurm, "ask_slurm", lambda name, *_: NODES if name == "sinfo" else "")
    monkeypatch.setattr(submitit.SlurmExecutor, "submit_array", submit_array)

    def run(table):
        sweep = read_sweep(write(tmp_path, APDAC, slurm={"time": 60} | table))
        engine = slurm.Slurm(sweep.name, Ledger(sweep.out), STAND_IN, sweep.slurm, print)
        engine.start(plan_jobs(sweep), [])
        return submitted.pop()

    return run


@pytest.mark.parametrize(
    ("table", "cores"),
    [
        ({"partition": "large"}, 16),
        ({"partition": "tiny,large"}, 16),
        ({"gpus": 0}, 16),
        ({}, 12),  # the default partition's large nodes have no GPU
        ({"partition": "large", "gpus": "t4:1"}, 10),
        ({"partition": "tiny", "gpus": 0}, 4),
        ({"partition": "large", "cpus": 3}, 3),
        ({"cpus": 32}, 32),
    ],
)
def test_a_job_gets_16_cores_unless_the_file_or_the_nodes_say_otherwise(table, cores, submit):
    parameters, _ = submit(table)
    assert parameters["cpus_per_task"] == cores
    assert parameters["srun_args"] == [f"--cpus-per-task={cores}"]


@pytest.mark.parametrize(
    ("gpus", "inherited", "variables"),
    [
        (1, "", {"JAX_PLATFORMS": "cuda,cpu"}),
        (1, "cpu", {"JAX_PLATFORMS": "cuda,cpu"}),
        (1, "rocm", {}),
        (0, "", {}),
    ],
)
def test_a_job_with_a_gpu_insists_on_it(gpus, inherited, variables, submit, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", inherited)
    _, supervisor = submit({"gpus": gpus})
    assert supervisor._variables == variables


@pytest.fixture
def overlay(tmp_path, monkeypatch):
    """Run as under `uv run --with`, whose temporary environment points to the added packages."""
    folder, packages = tmp_path / "builds-v0/.tmpAb12Cd", tmp_path / "archive-v0"
    venv.create(folder, symlinks=True)
    packages.mkdir()
    (packages / "added.py").write_text("print('found')")
    [site] = folder.glob("lib/*/site-packages")
    (site / "overlay.pth").write_text(str(packages))
    with (folder / "pyvenv.cfg").open("a") as config:
        config.write(f"extends-environment = {sys.prefix}\n")
    monkeypatch.setattr(sys, "prefix", str(folder))
    monkeypatch.setattr(sys, "executable", str(folder / "bin/python"))
    monkeypatch.syspath_prepend(site)
    return folder


def test_a_job_finds_the_added_packages_after_uv_has_deleted_its_environment(overlay, submit):
    parameters, _ = submit({})
    shutil.rmtree(overlay)
    command = [*shlex.split(parameters["python"]), "-c", "import added"]
    assert subprocess.check_output(command, text=True) == "found\n"


def test_packages_that_uv_will_delete_are_refused(overlay, submit, monkeypatch):
    monkeypatch.syspath_prepend(overlay.with_name(".tmpZz99Yy") / "site-packages")
    with pytest.raises(InputError, match="without --isolated, --no-cache"):
        submit({})
