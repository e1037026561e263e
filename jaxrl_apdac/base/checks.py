"""Checks of what users pass, with messages that name the setting."""

import difflib
import re
from collections.abc import Container, Iterable, Mapping
from decimal import Decimal

import jax.numpy as jnp
import numpy as np

from jaxrl_apdac.base.interface import InputError, Tree
from jaxrl_apdac.base.limits import MOST_DIGITS

_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def match[Name: str](given: object, names: Iterable[Name]) -> Name | None:
    """Return the name that `given` stands for, ignoring letter case, `-` and `_`."""
    spelling = plain_name(given) if isinstance(given, str) else None
    return next((name for name in names if plain_name(name) == spelling), None)


def choose[Name: str](kind: str, given: str, names: Iterable[Name]) -> Name:
    """Do as `match` does, but refuse an unknown name, with the closest one as a hint."""
    by_spelling = {plain_name(name): name for name in names}
    if plain_name(given) in by_spelling:
        return by_spelling[plain_name(given)]
    closest = difflib.get_close_matches(plain_name(given), by_spelling, n=1)
    hint = f" Did you mean {by_spelling[closest[0]]!r}?" if closest else ""
    raise InputError(
        f"unknown {kind} {given!r}.{hint} Choose from {', '.join(by_spelling.values())}."
    )


def check_arrays(what: str, given: Tree, spec: Tree, *leading: int | str) -> None:
    """Check that `given` has the shapes and dtypes of `spec`, behind the `leading` axes.

    A leading axis that is given by name may have any size. Floats of any precision pass for floats,
    and further entries of a dictionary are ignored.
    """
    if isinstance(spec, Mapping):
        if not isinstance(given, Mapping) or not given.keys() >= spec.keys():
            got = list(given) if isinstance(given, Mapping) else type(given).__name__
            raise InputError(f"{what} must be a dictionary of {', '.join(spec)}, got {got}")
        for name, part in spec.items():
            check_arrays(f"{what}[{name!r}]", given[name], part, *leading)
        return
    wanted, shape, dtype = (*leading, *spec.shape), np.shape(given), getattr(given, "dtype", None)
    fits = len(shape) == len(wanted) and all(
        isinstance(size, str) or size == found for size, found in zip(wanted, shape, strict=True)
    )
    floats = dtype is not None and all(jnp.issubdtype(x, jnp.floating) for x in (dtype, spec.dtype))
    if not fits or not (floats or dtype == spec.dtype):
        raise InputError(
            f"{what} must be {spec.dtype} of shape ({', '.join(map(str, wanted))}), "
            f"got {dtype or type(given).__name__} of shape {shape}"
        )


def refuse_taken_metrics(names: Iterable[str], taken: Container[str]) -> None:
    for name in names:
        if name in taken:
            raise InputError(f"training already logs {name!r}, so give your metric another name")


def parse_count(text: str) -> int:
    if len(text) > MOST_DIGITS:
        raise InputError(f"a whole number has at most {MOST_DIGITS} digits")
    match = re.fullmatch(r"(-?\d[\d_]*\.?\d*(?:e\+?\d\d?)?)([kmb]?)", text.strip().lower())
    if not match or (count := Decimal(match[1]) * _SUFFIXES[match[2]]) != int(count):
        raise InputError(f"{text!r} is not a whole number such as 64, 25M, 500k or 25e6")
    return int(count)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def plain_name(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.casefold())
