"""Checks that JSON from a file has the fields that its readers rely on."""

import json
from pathlib import Path
from typing import Any

from jaxrl_apdac.interface import InputError

_KINDS = {
    int: "a whole number from 0",
    float: "a number",
    str: "text",
    dict: "an object",
    list: "a list",
}


def parse_json(text: bytes | str, where: Path | str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is damaged: {error}") from None


def check_shape(value: Any, shape: Any, where: Path | str, name: str = "") -> None:
    """Raise `InputError` unless `value` matches `shape`.

    A shape is a type, a list of one shape, or a dictionary of shapes. A key that ends in `?` may be
    absent, and the key `*` matches every key. The value may have further keys.
    """
    kind = shape if isinstance(shape, type) else type(shape)
    if not _is_a(kind, value):
        what = f"its {name}" if name else "it"
        raise InputError(f"{where} is damaged: {what} must be {_KINDS[kind]}")
    if isinstance(shape, list):
        for item in value:
            check_shape(item, shape[0], where, f"entry in {name}")
    elif isinstance(shape, dict):
        for key, inner in (dict.fromkeys(value, shape["*"]) if "*" in shape else shape).items():
            field = key.removesuffix("?")
            if field in value or field == key:
                check_shape(value.get(field), inner, where, f"{name}.{field}".lstrip("."))


def _is_a(kind: type, value: object) -> bool:
    if type(value) is int:
        return abs(value) < 2**63 and (kind is float or (kind is int and value >= 0))
    return type(value) is kind
