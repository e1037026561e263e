"""A seed's Orbax checkpoints. They hold named host arrays, so they load on any devices."""

import errno
import logging
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.ops.trees import Named

_CHECKPOINTS_KEPT = 2
_CHUNK_BYTES = 2**23  # so that several cores can pack a large array
_ORBAX_LOCK = threading.Lock()  # Orbax's saves share one counter in a process
_PLAIN_PATH = re.compile(r"(?!.*__lock)[\w/ .,=+@~-]+", re.ASCII)
_MISSING = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)
_CHILD_LOCK = threading.Lock()


class Damaged(Exception):
    """A checkpoint's own files are at fault, so trying again would not help."""


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()  # Orbax refuses relative paths

    def steps(self) -> list[int]:
        names = [path.name for path in self._folder.iterdir()] if self._folder.exists() else []
        return sorted(int(name) for name in names if re.fullmatch(r"[1-9][0-9]*", name))

    def save(self, step: int, arrays: Named, *, hurry: bool = False) -> None:
        """Write a checkpoint and read it back. Older ones are deleted only if that succeeds.

        In a `hurry`, both are left to the command that resumes from it.
        """
        from orbax.checkpoint import v1 as ocp

        arrays = {name: array for name, array in arrays.items() if array.size}  # or Orbax refuses
        contents = {"arrays": arrays, "check": {"crc32": _checksum(arrays)}}
        # As a second tree of arrays, the checksum would take more time and more open files.
        context, handlers = ocp.Context(), ocp.handlers.local_registry()
        handlers.add(ocp.handlers.JsonHandler, checkpointable_name="check")
        context.checkpointables.registry = handlers
        context.array.saving.storage_options.chunk_byte_size = _CHUNK_BYTES
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with _ORBAX_LOCK, context, _with_plain_path(self._folder) as folder:
                ocp.save_checkpointables(folder / str(step), contents)
            if hurry:
                return
            self.load(step)
        except Exception as error:  # Orbax and TensorStore give I/O errors many types
            self._delete([step] if isinstance(error, Damaged) else [])
            raise OSError(
                f"could not save step {step} in {self._folder}: {_outside_cause(error) or error}. "
                "Earlier checkpoints are intact."
            ) from None
        self._delete(self.steps()[:-_CHECKPOINTS_KEPT])

    def load(self, step: int) -> Named:
        """Read a checkpoint. Raise `Damaged` if its files are at fault, or else `OSError`."""
        from orbax.checkpoint import v1 as ocp

        path = self._folder / str(step)
        try:
            with _ORBAX_LOCK, _with_plain_path(self._folder) as folder:
                contents = ocp.load_checkpointables(folder / str(step))
            arrays: Named = contents["arrays"]
            intact = _checksum(arrays) == contents["check"]["crc32"]
        except Exception as error:  # a damaged file can raise nearly anything from within Orbax
            if cause := _outside_cause(error):
                raise OSError(
                    f"could not read {path}: {cause}. It is left as it is, so the same command "
                    "resumes once that is put right."
                ) from error
            raise Damaged(f"{path} is damaged") from error
        if not intact:
            raise Damaged(f"{path} is damaged")
        return arrays

    def load_newest(self, warn: Callable[[str], None]) -> tuple[int, Named]:
        """Load the newest checkpoint that is intact, and rename newer ones to `STEP.damaged`."""
        damaged: dict[Path, str] = {}
        for step in reversed(self.steps()):
            try:
                arrays = self.load(step)
            except Damaged as error:
                damaged[self._folder / str(step)] = str(error)
                continue
            for path, message in damaged.items():
                warn(f"{message}; falling back to step {step:,}")
                shutil.rmtree(aside := path.with_suffix(".damaged"), ignore_errors=True)
                path.rename(aside)
            self._delete(self.steps()[:-_CHECKPOINTS_KEPT])
            return step, arrays
        raise InputError(
            f"no checkpoint in {self._folder} can be read, as their files are damaged. Restore "
            f"that folder from a copy, or move {self._folder.parent.name} away to train the seed "
            "from the start."
        )

    def _delete(self, unwanted: Sequence[int]) -> None:
        for step in unwanted:
            # Renaming first ensures that a kill cannot leave half a checkpoint under a step's name.
            (self._folder / str(step)).rename(self._folder / f"{step}.old")
        for pattern in ("*.old", "*.orbax-checkpoint-tmp*"):
            for path in self._folder.glob(pattern):
                shutil.rmtree(path, ignore_errors=True)


def quiet_orbax() -> None:
    """Silence the tracebacks that Orbax prints for failures that a command reports itself."""
    for logger in ("absl", "asyncio"):  # asyncio logs every further array that failed
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "coroutine 'PyTreeHandler")
    report = sys.unraisablehook

    def report_others(failure: "sys.UnraisableHookArgs") -> None:
        # After one array fails, each of the others calls back into a loop that has ended.
        if str(failure.exc_value) != "Event loop is closed":
            report(failure)

    sys.unraisablehook = report_others


def _checksum(arrays: Named) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ravel(arrays[name]).view(np.uint8).data, checksum)
    return checksum


@contextmanager
def _with_plain_path(folder: Path) -> Iterator[Path]:
    """Yield the folder, or a link to it if Orbax would read its path as a pattern or a URL."""
    if _PLAIN_PATH.fullmatch(str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="jaxrl_apdac-") as place:
        (link := Path(place, folder.name)).symlink_to(folder)
        yield link


def _outside_cause(error: BaseException) -> str | None:
    """Return the reason if the machine failed rather than the files. Orbax nests such errors."""
    inner = error.__cause__ or error.__context__
    if inner and (cause := _outside_cause(inner)):
        return cause
    # TensorStore buries the system's reason in a long message.
    if code := re.search(r"os_error_code='(\d+)'", str(error)):
        error = OSError(int(code[1]), os.strerror(int(code[1])))
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.errno not in _MISSING:
        return error.strerror or (None if isinstance(error, FileNotFoundError) else str(error))
    return str(error) if isinstance(error, ImportError | RuntimeError) else None


class HostCheckpoints(Checkpoints):
    """Checkpoints for one of several JAX processes, which a child writes and reads for it.

    With several processes, Orbax assumes that they all share a checkpoint: it waits for the others,
    and writes host arrays only on the first. Its options do not turn all of that off.
    """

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
