"""`policy.safetensors`: float32 weights, with what rebuilds the network in the header."""

import json
from pathlib import Path

import safetensors
import safetensors.numpy

from jaxrl_apdac.interface import InputError
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs.records import FORMAT_VERSION, Record, check_version, write_atomically

_KEY = "jaxrl_apdac"


def write_policy(path: Path, weights: Named, header: Record) -> None:
    metadata = {_KEY: json.dumps({"format_version": FORMAT_VERSION} | header)}
    # safetensors stores an array's memory as it lies, whatever its strides.
    weights = {name: array.copy(order="C") for name, array in weights.items()}
    write_atomically(path, safetensors.numpy.save(weights, metadata))


def read_policy(path: Path) -> tuple[Named, Record]:
    if not path.is_file():
        raise InputError(f"there is no policy at {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get(_KEY, "{}"))
            check_version(header.get("format_version") if isinstance(header, dict) else None, path)
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, header
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is cut short or is not a policy file ({error})") from None
