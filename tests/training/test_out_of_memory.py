"""However JAX reports a full device, a command ends with a message and no traceback."""

import subprocess
import sys

import jax
import pytest

LATER_CALL = """
import resource, jax, psutil
from jaxrl_apdac.training.machine import explaining_out_of_memory

fill = jax.jit(lambda value: jax.numpy.full(2**28, value, "uint8"))
held = fill(1).block_until_ready()
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**26, -1))
with explaining_out_of_memory("Fill less."):
    fill(2).block_until_ready()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or jax.default_backend() != "cpu", reason="ulimit -v")
def test_a_compiled_function_that_really_runs_out_on_a_later_call_is_explained():
    done = subprocess.run([sys.executable, "-c", LATER_CALL], capture_output=True, text=True)
    assert done.stderr.endswith("OSError: the device ran out of memory. Fill less.\n")


def failing(error):
    def run(flags):
        raise error

    return run


@pytest.mark.parametrize("kind", [ValueError, jax.errors.JaxRuntimeError])
def test_commands_that_do_not_train_explain_it_too(kind, command, monkeypatch):
    monkeypatch.setattr("jaxrl_apdac.cli.evaluate.run", failing(kind("RESOURCE_EXHAUSTED: full")))
    outcome = command("evaluate")
    assert outcome.status == 1
    assert outcome.err.startswith("error: the device ran out of memory.")


def test_other_errors_are_left_alone(command, monkeypatch):
    monkeypatch.setattr("jaxrl_apdac.cli.evaluate.run", failing(ValueError("a bug")))
    with pytest.raises(ValueError, match="a bug"):
        command("evaluate")
