"""`policy.safetensors`: float32 weights, with what rebuilds the network in the header."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs.migrate import complete_network
from jaxrl_apdac.runs.records import (
    FORMAT_VERSION,
    PolicyHeader,
    check_shape,
    check_version,
    parse_json,
    write_atomically,
)

_KEY = "jaxrl_apdac"
_SHAPE = {"study": str, "seed": int, "step": int, "settings": dict, "network": dict}


def write_policy(path: Path, weights: Named, header: PolicyHeader) -> None:
    metadata = {_KEY: json.dumps({"format_version": FORMAT_VERSION, **header})}
    # safetensors stores an array's memory as it lies, whatever its strides.
    weights = {name: array.copy(order="C") for name, array in weights.items()}
    write_atomically(path, safetensors.numpy.save(weights, metadata))


def read_policy(path: Path) -> tuple[Named, PolicyHeader]:
    with _open(path) as (file, header), describing_a_policy(path):
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, header


def read_header(path: Path) -> PolicyHeader:
    """This also proves that the file has its full length."""
    with _open(path) as (_, header):
        return header


@contextmanager
def describing_a_policy(path: Path) -> Iterator[None]:
    """Around building a network or an environment from a header, which may hold anything."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or needs a newer jaxrl_apdac: what it describes cannot be built "
            f"({type(error).__name__}: {error})"
        ) from error


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, PolicyHeader]]:
    if not path.is_file():
        raise InputError(f"there is no policy at {path}")
    path.open("rb").close()  # safetensors would call any failure to open it a missing file
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = parse_json((file.metadata() or {}).get(_KEY, "{}"), path)
            check_version(header, path)
            check_shape(header, _SHAPE | {"origin?": {"*": str}}, path)
            complete_network(header["network"])
            yield file, header
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is cut short or is not a policy file ({error})") from None
