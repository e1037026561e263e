"""Hearing Ctrl-C, SIGTERM and a closed terminal for a while."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def handling_stops(handle: Callable[[int, object], None]) -> Iterator[None]:
    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        stops.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, handle) for number in stops}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
