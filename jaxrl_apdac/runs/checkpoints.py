"""A seed's Orbax checkpoints: named host arrays, so they load on any devices."""

import logging
import os
import re
import shutil
import sys
import threading
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxrl_apdac.interface import InputError
from jaxrl_apdac.ops.trees import Named

_KEPT = 2
_ORBAX = threading.Lock()  # its saves share a process-wide operation counter


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()  # Orbax refuses relative paths

    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self._folder.glob("*") if path.name.isdigit())

    def save(self, step: int, arrays: Named) -> None:
        """Return once the checkpoint is whole on disk. Orbax names it only then."""
        from orbax.checkpoint import v1 as ocp

        contents = {"arrays": arrays, "check": {"crc32": _checksum(arrays)}}
        try:
            with _ORBAX:
                ocp.save_checkpointables(self._folder / str(step), contents)
        except (OSError, ValueError) as error:  # TensorStore reports I/O errors as ValueError
            raise OSError(
                f"could not save step {step} in {self._folder}: {_cause(error)}. "
                "Earlier checkpoints are intact."
            ) from None
        finally:
            self._tidy()

    def load(self, step: int) -> Named:
        from orbax.checkpoint import v1 as ocp

        with _ORBAX:
            contents = ocp.load_checkpointables(self._folder / str(step))
        arrays: Named = contents["arrays"]
        if _checksum(arrays) != contents["check"]["crc32"]:
            raise ValueError("its checksum does not match")
        return arrays

    def load_newest(self, warn: Callable[[str], None]) -> tuple[int, Named | None]:
        """The newest readable checkpoint, or (0, None). Damaged newer ones are set aside."""
        damaged: list[Path] = []
        for step in reversed(self.steps()):
            try:
                arrays = self.load(step)
            except Exception:  # a damaged file can raise nearly anything from within Orbax
                damaged.append(self._folder / str(step))
                continue
            for path in damaged:
                warn(f"{path} is damaged; falling back to step {step:,}")
                shutil.rmtree(aside := path.with_suffix(".damaged"), ignore_errors=True)
                path.rename(aside)
            self._tidy()
            return step, arrays
        if damaged:
            raise InputError(
                f"no checkpoint in {self._folder} can be read. Restore that folder from a copy, "
                "or remove it to train the seed from the start."
            )
        self._tidy()
        return 0, None

    def _tidy(self) -> None:
        for step in self.steps()[:-_KEPT]:
            # Renamed first, so that a kill cannot leave half a checkpoint under a step's name.
            (self._folder / str(step)).rename(self._folder / f"{step}.old")
        for pattern in ("*.old", "*.orbax-checkpoint-tmp*"):
            for path in self._folder.glob(pattern):
                shutil.rmtree(path, ignore_errors=True)


def quiet_orbax() -> None:
    """For a command: drop the tracebacks that Orbax adds to failures that we report ourselves."""
    for logger in ("absl", "asyncio"):  # asyncio tells of each further array that failed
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
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum


def _cause(error: Exception) -> str:
    """TensorStore buries the system's reason in a long message."""
    code = re.search(r"os_error_code='(\d+)'", str(error))
    return os.strerror(int(code[1])) if code else str(error)
