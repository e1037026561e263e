"""A process that was given a GPU stops with the cause if CUDA does not start."""

import os
import re
import sys
from importlib.util import find_spec

import pytest

from jaxrl_apdac.sweep.local import Hardware, Local
from tests.sweep.helpers import TINY_APDAC, driving, write

pytestmark = pytest.mark.skipif(bool(find_spec("jax_plugins")), reason="CUDA might start")
TRAINER = ["-c", "from jaxrl_apdac.cli.main import main; exit(main())"]
BROKEN_PLUGIN = """
def initialize():
    raise RuntimeError("Outdated CUDA driver.\\nVersion 580 is needed.")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="cores are pinned on Linux")
def test_a_job_whose_plugin_fails_does_not_train_on_the_cpu(tmp_path, monkeypatch):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/broken.py").write_text(BROKEN_PLUGIN)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    hardware = Hardware("gpu", ["0"], sorted(os.sched_getaffinity(0)), 10**12)

    def engine(sweep, ledger):
        return Local(sweep.name, ledger, TRAINER, hardware, {}, print)

    with driving(write(tmp_path, TINY_APDAC, steps=64), engine) as (result, _):
        [job] = result.result(300)
    assert job.state == "failed"
    assert job.note == "CUDA did not start: Outdated CUDA driver. Version 580 is needed."
    assert "[cuda12]" in job.log.read_text()
    assert not (tmp_path / "runs/bigfish").exists()


@pytest.mark.slow
def test_a_command_that_asks_for_cuda_where_there_is_none_says_so(spawn, tmp_path):
    variables = os.environ | {"JAX_PLATFORMS": "cuda"}
    process = spawn("april", "--env=navworld", "--out", tmp_path, env=variables)
    text = process.communicate()[0]
    assert process.returncode == 1
    assert re.match(
        "error: CUDA did not start: .*(no NVIDIA device|plug-in is not installed)", text
    )
