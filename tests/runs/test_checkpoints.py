import subprocess
import sys


def test_a_command_prints_no_traceback_for_a_write_whose_failure_nobody_awaited():
    program = """
import asyncio, sys
from jaxrl_apdac.runs.checkpoints import quiet_orbax

for _ in range(2):
    print("round", file=sys.stderr)
    asyncio.new_event_loop().create_future().set_exception(ValueError("No space left"))
    quiet_orbax()
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    _, before, after = done.stderr.split("round\n")
    assert "No space left" in before
    assert not after
