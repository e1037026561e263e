"""Several hosts share a run by its seeds' numbers, so none needs to hear from another."""

import re
import threading
import warnings
from typing import NamedTuple

import jax

from jaxrl_apdac.interface import InputError

_YEAR_MS = 365 * 86_400_000
INDEPENDENT_TPU_HOST = (
    "TPU_PROCESS_BOUNDS=1,1,1 TPU_CHIPS_PER_PROCESS_BOUNDS=2,2,1 TPU_VISIBLE_CHIPS=0,1,2,3 "
    "TPU_PROCESS_ADDRESSES=localhost:8476 TPU_PROCESS_PORT=8476 CLOUD_TPU_TASK_ID=0"
)
"""These variables describe a TPU slice that consists of one host with four chips."""


class Host(NamedTuple):
    """One of `total` processes that share the seeds of a run, counted from 0."""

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
        """Use the flag, or else what JAX already knows. This never looks for a cluster."""
        return Host.parse(flag) if flag else Host(jax.process_index(), jax.process_count())

    def share(self, seeds: range) -> range:
        """Return this host's seeds. When seeds are added, the earlier ones keep their hosts."""
        return seeds[(self.number - seeds.start) % self.total :: self.total]


def warn_if_tied_to_a_pod() -> None:
    """Warn if the TPU runtime has joined this host to others. We cannot wait for those."""
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        warnings.warn(
            f"this host is joined to the rest of its TPU pod ({jax.process_count()} hosts), so the "
            "first host to finish or fail may end the others. To make the hosts independent, give "
            f"each its --host I/N and set {INDEPENDENT_TPU_HOST}",
            stacklevel=1,
        )


def wait_for_other_hosts(stop: threading.Event) -> None:
    """Wait under `jax.distributed`, which ends all processes soon after the first one leaves."""
    if jax.distributed.is_initialized() and jax.process_count() > 1:
        from orbax.checkpoint.multihost import get_barrier_sync_fn

        barrier = {"key": "jaxrl_apdac", "timeout_ms": _YEAR_MS}
        waiting = threading.Thread(target=get_barrier_sync_fn(), kwargs=barrier, daemon=True)
        waiting.start()
        while waiting.is_alive() and not stop.is_set():
            waiting.join(0.2)
