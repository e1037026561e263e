"""Checkpoints for one of several JAX processes, which a child process writes and reads for it.

With several JAX processes, Orbax assumes that they all share a checkpoint: it waits for the others,
and writes host arrays only on the first. Its options do not turn all of that off, so it runs in a
child that knows of no other process.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs.checkpoints import Checkpoints, Damaged, quiet_orbax

_CHILD_LOCK = threading.Lock()


class HostCheckpoints(Checkpoints):
    def save(self, step: int, arrays: Named, *, hurry: bool = False) -> None:
        """It always reads the checkpoint back."""
        _ask_child(self._folder, "save", step, arrays)

    def load(self, step: int) -> Named:
        arrays: Named = _ask_child(self._folder, "load", step)
        return arrays


@cache
def _child() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        start_new_session=True,
    )


def _ask_child(*request: object) -> Any:
    with _CHILD_LOCK:
        child = _child()
        assert child.stdin
        assert child.stdout
        try:
            pickle.dump(request, child.stdin, 5)
            child.stdin.flush()
            answer = pickle.load(child.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise OSError("the process that reads and writes checkpoints has ended") from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def _answer(folder: Path, method: str, *arguments: object) -> None:
    try:
        answer = getattr(Checkpoints(folder), method)(*arguments)
    except Exception as error:
        answer = error if isinstance(error, Damaged) else OSError(str(error))
    pickle.dump(answer, sys.stdout.buffer, 5)
    sys.stdout.flush()


def _serve() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the parent needs the child to save on SIGTERM
    quiet_orbax()
    try:
        while True:
            threading.Thread(target=_answer, args=pickle.load(sys.stdin.buffer)).start()
    finally:
        os._exit(0)  # the parent and its locks are gone, so a save under way must not finish


if __name__ == "__main__":
    _serve()
