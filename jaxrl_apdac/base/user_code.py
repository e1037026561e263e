"""Finding a user's method or environment from `MODULE:NAME` or `FILE.py:NAME`."""

import hashlib
import importlib
import importlib.util
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import TypeGuard

import cloudpickle

from jaxrl_apdac.base.checks import choose
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.paths import parse_path


def is_reference(given: object) -> TypeGuard[str]:
    return isinstance(given, str) and re.fullmatch(r".+:[^\W\d]\w*", given) is not None


def load(reference: str) -> object:
    """Import the module, which runs its code, and return the object of that name in it."""
    place, _, name = reference.rpartition(":")
    names = vars(import_place(place))
    if name not in names:
        public = [known for known in names if not known.startswith("_")]
        name = choose(f"name in {place}:", name, public)
    return names[name]


def from_anywhere(reference: str) -> str:
    """The same reference, written so that it does not depend on the working folder."""
    place, _, name = reference.rpartition(":")
    file = Path(import_place(place).__file__ or "/").resolve()
    is_local = place.endswith(".py") or file.parent == Path.cwd().resolve()
    return f"{file}:{name}" if is_local else reference


def import_place(place: str) -> ModuleType:
    """Import a module by its name, or a file by its path."""
    try:
        if place.endswith(".py"):
            return _import_file(parse_path(place).resolve())
        return importlib.import_module(place)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" (line {x.lineno} of {x.filename})" for x in frames if x.name == "<module>"]
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"cannot import {place!r}{''.join(lines[:1])}: {cause}") from error


def _import_file(file: Path) -> ModuleType:
    """It gets a name of its own, so that a file called `random.py` hides no other module."""
    name = f"_user_file_{hashlib.sha256(bytes(file)).hexdigest()[:16]}"
    if name not in sys.modules:
        if not file.is_file():
            raise InputError(f"there is no file {file}")
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        assert spec.loader
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))  # so that it can import the files beside it
        sys.modules[name] = importlib.util.module_from_spec(spec)
        cloudpickle.register_pickle_by_value(sys.modules[name])  # No subprocess can import it.
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
