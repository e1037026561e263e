"""Output that cannot end a run: its reader may go away, or take nothing but ASCII."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

_IN_ASCII = str.maketrans({"±": "+/-", "×": "x"})


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __eq__(self, other: object) -> bool:
        """When logging is set up anew, absl closes its stream unless it equals a standard one."""
        return other is self or other == self._stream

    def __hash__(self) -> int:
        return hash(self._stream)

    def write(self, text: str) -> int:
        with suppress(OSError):
            try:
                self._stream.write(text)
            except UnicodeEncodeError:
                self._stream.write(
                    text.translate(_IN_ASCII).encode("ascii", "backslashreplace").decode()
                )
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()


@contextmanager
def forgiving_output() -> Iterator[None]:
    """What cannot be printed is dropped, and signs that cannot be encoded are spelled out."""
    # A new file takes the lowest free number, and must not take that of a closed standard stream.
    while (nowhere := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(nowhere, True)
    with os.fdopen(nowhere, "w") as null:
        streams = [
            null if not s or getattr(s, "closed", False) else s for s in (sys.stdout, sys.stderr)
        ]
        out, err = (cast(TextIO, _Forgiving(stream)) for stream in streams)
        try:
            with redirect_stdout(out), redirect_stderr(err):
                yield
        finally:
            for stream in streams:
                try:
                    stream.flush()
                except OSError:  # Python would fail on it again as it exits, with status 120
                    os.dup2(nowhere, stream.fileno())
