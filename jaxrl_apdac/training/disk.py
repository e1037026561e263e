"""Checks that a run's folder can be written, and that its disk has enough room."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxrl_apdac.interface import InputError
from jaxrl_apdac.runs.records import seed_path
from jaxrl_apdac.training.machine import gigabytes

_INNER_PATH_BYTES = 200  # the most that the files within a run's folder add to its path


class Disk(NamedTuple):
    needed: int
    """The bytes that the run needs beyond those that its seeds already take."""
    free: int


def check_disk(folder: Path, saved: Mapping[int, int], steps: int, per_seed: int) -> Disk:
    """Refuse a run that may not fit. `saved` maps each seed to the step of its checkpoint."""
    held = [_size(seed_path(folder, s)) if step else 0 for s, step in saved.items() if step < steps]
    needed = sum(max(per_seed - size, 0) for size in held)
    free = shutil.disk_usage(nearest_existing(folder)).free
    if needed > free:
        raise InputError(
            f"this run needs up to {gigabytes(needed)} more disk ({gigabytes(per_seed)} a seed), "
            f"but {gigabytes(free)} is free at {folder}. Lower --seeds, free some space or "
            "change --out."
        )
    return Disk(needed, free)


def check_writable(folder: Path) -> None:
    place = nearest_existing(folder)
    if not place.is_dir() or not os.access(place, os.W_OK):
        raise InputError(f"cannot write to {folder}: {place} is no writable folder. Change --out.")
    long_name = any(len(os.fsencode(x)) > os.pathconf(place, "PC_NAME_MAX") for x in folder.parts)
    path_bytes = len(os.fsencode(folder.absolute())) + _INNER_PATH_BYTES
    if long_name or path_bytes > os.pathconf(place, "PC_PATH_MAX"):
        raise InputError(f"cannot write to {folder}: the name is too long. Change --out or --name.")


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if os.access(path, os.F_OK))


def _size(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a dry run may look while the run is saving
            size += path.lstat().st_size
    return size
