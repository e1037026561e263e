"""Several hosts share a run by its seeds' numbers, so none needs to hear from another."""

import re
import threading
from typing import NamedTuple

import jax

from jaxrl_apdac.interface import InputError

_YEAR_MS = 365 * 86_400_000


class Host(NamedTuple):
    number: int
    total: int

    @staticmethod
    def parse(text: str) -> "Host":
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(
                f"--host must be I/N, counted from 0: four hosts are 0/4 to 3/4. Got {text!r}"
            )
        return Host(int(match[1]), int(match[2]))

    @staticmethod
    def find(flag: str | None) -> "Host":
        """What the flag says, or else what JAX already knows. No cluster is looked for."""
        return Host.parse(flag) if flag else Host(jax.process_index(), jax.process_count())

    def share(self, seeds: range) -> range:
        """A seed stays with its host, and so with its files, when seeds are added."""
        return seeds[(self.number - seeds.start) % self.total :: self.total]


def wait_for_other_hosts(stop: threading.Event) -> None:
    """`jax.distributed` ends all of its processes a few minutes after the first one leaves."""
    if jax.distributed.is_initialized() and jax.process_count() > 1:
        from orbax.checkpoint.multihost import get_barrier_sync_fn

        barrier = {"key": "jaxrl_apdac", "timeout_ms": _YEAR_MS}
        waiting = threading.Thread(target=get_barrier_sync_fn(), kwargs=barrier, daemon=True)
        waiting.start()
        while waiting.is_alive() and not stop.is_set():
            waiting.join(0.2)
