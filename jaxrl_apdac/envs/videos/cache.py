"""A bank's file holds raw frames, a JSON index, the number of frames and a checksum, in order."""

import fcntl
import json
import math
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.caching import cache_root
from jaxrl_apdac.envs.videos.decode import GREY, FrameFormat

EDITION, FIRST_EDITION = "-2", ""
"""Suffixes of banks' file names. The first release split some folders in another way."""


class Clips(NamedTuple):
    frames: NDArray[np.uint8]
    """The frames, all of one `FrameFormat`, in a read-only memory map that train and test share."""
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]


class Bank(NamedTuple):
    train: Clips
    test: Clips

    def everything(self) -> Clips:
        """Return all the clips, for a task that trains on none of them."""
        starts = np.concatenate([self.train.starts, self.test.starts])
        lengths = np.concatenate([self.train.lengths, self.test.lengths])
        return Clips(self.train.frames, starts, lengths)


class Index(NamedTuple):
    lengths: list[int]
    held_out: list[bool]
    warnings: list[str]


def bank_path(fingerprint: str, max_frames: int, form: FrameFormat, edition: str) -> Path:
    kind = "" if form == GREY else f"-{form.height}x{form.width}{form.mode}"
    return cache_root() / "videos" / f"{fingerprint}-{max_frames}{kind}{edition}.bank"


def read_bank(path: Path, form: FrameFormat) -> tuple[Bank, list[str]] | None:
    """Return the bank and its stored warnings, or None if the file is missing or damaged."""
    try:
        raw = np.memmap(path, np.uint8, "r")
    except (OSError, ValueError):
        return None
    if len(raw) <= 12 or zlib.crc32(raw[:-4].data) != int.from_bytes(raw[-4:].tobytes()):
        return None
    end = int.from_bytes(raw[-12:-4].tobytes()) * math.prod(form.shape)
    index = Index(**json.loads(raw[end:-12].tobytes()))
    frames = raw[:end].reshape(-1, *form.shape)
    lengths, held_out = np.array(index.lengths, np.int64), np.array(index.held_out)
    starts = np.cumsum(lengths) - lengths
    train, test = (Clips(frames, starts[mask], lengths[mask]) for mask in (~held_out, held_out))
    return Bank(train, test), index.warnings


def write_bank(path: Path, fill: Callable[[Callable[[bytes], None]], Index]) -> None:
    """Write the frames that `fill` passes to its argument. The caller must hold the lock."""
    partial, checksum = path.with_suffix(".partial"), 0

    def write(data: bytes) -> None:
        nonlocal checksum
        file.write(data)
        checksum = zlib.crc32(data, checksum)

    try:
        with partial.open("wb") as file:
            index = fill(write)
            write(json.dumps(index._asdict()).encode() + sum(index.lengths).to_bytes(8))
            file.write(checksum.to_bytes(4))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock on a bank. The system releases it if the process ends, even by a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another job to decode these videos.", file=sys.stderr, flush=True)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
