"""Recognises that a device has run out of memory, which JAX reports in several ways."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# XLA's own status, and those that it passes on from the CUDA driver, cuBLAS and cuDNN.
_STATUS = re.compile(r"RESOURCE_EXHAUSTED|CUDA_ERROR_OUT_OF_MEMORY|CU[A-Z]+_STATUS_ALLOC_FAILED")


def is_out_of_memory(error: BaseException) -> bool:
    """A function's first call raises `JaxRuntimeError`, but its later calls raise `ValueError`."""
    return isinstance(error, RuntimeError | ValueError) and bool(_STATUS.search(str(error)))


@contextmanager
def explaining_out_of_memory(remedy: str) -> Iterator[None]:
    """Replace JAX's error by an `OSError` that says what the user can do."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise OSError(f"the device ran out of memory. {remedy}") from None
