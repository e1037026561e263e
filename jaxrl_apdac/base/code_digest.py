"""A digest of a user's code, which changes when what the code does may have changed.

It starts from the objects that the user passed, and follows the functions, classes and values that
their compiled code names. So comments, formatting, a file's place and unused code make no
difference. A library's functions count by their names and by the arguments that they were made
with, so upgrading one makes none either. Files that the code reads as it runs are not covered.
"""

import dataclasses
import dis
import hashlib
import importlib
import importlib.util
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np

_FRAMEWORKS = {"jaxrl_apdac", "jax", "jaxlib", "flax", "optax", "chex", "gymnasium", "numpy"}
_FRAMEWORKS |= sys.stdlib_module_names - {"__main__"}
_CHANGING_METHODS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove"}
_CHANGING_METHODS |= {"discard", "clear"}
_MISSING: Any = object()
_LOOK_UP = ["LOAD_CONST", "BINARY_SUBSCR"]


def digest_of_code(*parts: object, installed_too: bool = True) -> str:
    """With `installed_too`, a part counts as the user's even if it comes from site-packages."""
    state: set[str] = set()
    for _ in range(2):  # The first reading finds the variables that the second leaves out.
        text = repr(_Reader(state, installed_too).read(parts))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class _Reader:
    """Turns objects into nested lists of text and numbers."""

    def __init__(self, state: set[str], installed_too: bool) -> None:
        self._state = state
        """The variables that the code changes as it runs, such as counters and caches."""
        self._is_given = installed_too
        """Whether the reading has reached the present object without passing a user's code."""
        self._packages: set[str] = set()
        self._seen: dict[int, tuple[int, object]] = {}

    def read(self, value: Any) -> object:
        match value:
            case str() | Path() if Path(value).is_absolute():  # It moves with the user's files.
                return Path(value).name if Path(value).suffix else "folder"
            case Enum():
                return value.name, self.read(value.value)
            case np.ndarray() | np.generic() | jax.Array():
                return _contents(value)
            case None | bool() | int() | float() | complex() | str() | bytes() | range() | Path():
                return str(value)
            case tuple():
                return list(map(self.read, value))
            case set() | frozenset():
                return sorted(repr(self.read(item)) for item in value)
        if id(value) in self._seen:
            return "as before", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        match value:
            case list():
                return list(map(self.read, value))
            case Mapping():
                return [(self.read(key), self.read(item)) for key, item in value.items()]
            case partial():
                return self.read((value.func, value.args, *sorted(value.keywords.items())))
            case MethodType():
                return self.read((value.__func__, value.__self__))
            case property():
                return self.read((value.fget, value.fset))
            case cached_property():
                return self.read(value.func)
            case ModuleType():
                return value.__name__.partition(".")[0] if not self._is_users(value) else "module"
            case type():
                return self._class(value)
            case FunctionType() if self._is_users(value):
                return self._function(value)
        if (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
            return self.read(value.__wrapped__ if callable(value) else wrapped)
        return self._library_function(value) if inspect.isroutine(value) else self._instance(value)

    def _is_users(self, value: Any) -> bool:
        if isinstance(value, FunctionType):  # A decorator may have changed its `__module__`.
            names = value.__globals__
        else:
            module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
            names = vars(module) if module else {}
        package = str(names.get("__name__")).partition(".")[0]
        if package in _FRAMEWORKS:
            return False
        if self._is_given:
            self._packages.add(package)
        return package in self._packages or not _is_installed(names.get("__file__"))

    def _function(self, function: FunctionType) -> object:
        was_given, self._is_given = self._is_given, False
        variables = function.__globals__ | _closure(function)
        read = self._code(function.__code__, variables)
        defaults = self.read((function.__defaults__, function.__kwdefaults__))
        self._is_given = was_given
        return read, defaults

    def _code(self, code: CodeType, variables: Mapping[str, Any]) -> object:
        steps = [x for x in dis.get_instructions(code) if x.opname not in ("NOP", "EXTENDED_ARG")]
        read: list[object] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
        for index, step in enumerate(steps):
            argument, following = step.argval, steps[index + 1 : index + 12]
            if step.opname in ("STORE_GLOBAL", "STORE_ATTR") or (
                step.opname == "STORE_DEREF" and argument in code.co_freevars
            ):
                self._state.add(argument if step.opname != "STORE_ATTR" else f".{argument}")
            if step.opname == "LOAD_ATTR" and _is_changed_by(following):
                self._state.add(f".{argument}")
            if isinstance(argument, CodeType):
                argument = self._code(argument, variables)
            elif step.opcode in dis.hasjrel:
                argument = sum(other.offset < argument for other in steps)
            elif step.opcode in dis.haslocal:
                argument = step.arg
            elif step.opname == "IMPORT_NAME":
                argument = argument, self._imported(argument, code.co_names)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") or (
                step.opname == "LOAD_DEREF" and argument in code.co_freevars
            ):
                argument = self._variable(argument, variables, following)
            else:
                argument = self.read(argument)
            read.append((step.opname, argument))
        return read

    def _variable(
        self, name: str, variables: Mapping[str, Any], following: list[dis.Instruction]
    ) -> object:
        """Of a module, a dictionary or parsed flags, only the entry that is used counts."""
        value = variables.get(name, _MISSING)
        if value is _MISSING or name.startswith("__"):
            return name
        if not callable(value) and _is_changed_by(following):
            self._state.add(name)
        if name in self._state:
            return name
        for step in takewhile(lambda step: step.opname == "LOAD_ATTR", following):
            if isinstance(value, ModuleType) and not self._is_users(value):
                break
            if isinstance(value, ModuleType) or type(value).__name__.endswith("Namespace"):
                is_state = step.argval in self._state or f".{step.argval}" in self._state
                value = None if is_state else getattr(value, step.argval, None)
        if isinstance(value, Mapping) and [x.opname for x in following[:2]] == _LOOK_UP:
            value = value.get(following[0].argval)
        return self.read(value)

    def _imported(self, name: str, used: Iterable[str]) -> object:
        """What a function takes from a user's module that it imports for itself."""
        with suppress(ImportError, ValueError):
            found = importlib.util.find_spec(name.partition(".")[0])
            if found and found.name not in _FRAMEWORKS and not _is_installed(found.origin):
                names = vars(importlib.import_module(name))
                return [self.read(names[key]) for key in used if key in names]
        return None

    def _class(self, kind: type) -> object:
        if not self._is_users(kind):
            return kind.__name__
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if _is_written_method(member) or not (name.startswith("_") and _is_generated(name))
        }
        if dataclasses.is_dataclass(kind):  # Each instance, or the run's settings, has the fields.
            members = {k: x for k, x in members.items() if k not in kind.__dataclass_fields__}
        return self.read(kind.__bases__), self._entries(members)

    def _entries(self, entries: Mapping[str, object]) -> object:
        is_state = {name for name, x in entries.items() if f".{name}" in self._state}
        return [
            (name, self.read(value))
            for name, value in entries.items()
            if name not in is_state or callable(value)
        ]

    def _instance(self, value: Any) -> object:
        kind = self.read(type(value))
        if dataclasses.is_dataclass(value):
            fields = [field for field in dataclasses.fields(value) if field.name != "parent"]
            given = {field.name: getattr(value, field.name, None) for field in fields}
            usual = {} if self._is_users(type(value)) else {x.name: x.default for x in fields}
            return kind, self._changed(given, usual)
        is_plain = isinstance(value, SimpleNamespace) or type(value).__module__.startswith("optax.")
        if is_plain or self._is_users(type(value)):
            return kind, self._changed(getattr(value, "__dict__", {}), {})
        return kind

    def _library_function(self, function: Any) -> object:
        """One that a factory made, as Optax's are, counts by that factory's arguments."""
        factory, is_made, _ = getattr(function, "__qualname__", "").partition(".<locals>")
        if not is_made:
            return getattr(function, "__name__", "")
        usual = {}
        with suppress(KeyError, TypeError, ValueError):
            parameters = inspect.signature(function.__globals__[factory]).parameters
            usual = {name: parameter.default for name, parameter in parameters.items()}
        return factory, self._changed(_closure(function), usual)

    def _changed(self, given: Mapping[str, Any], usual: Mapping[str, Any]) -> object:
        """Values at their defaults are left out, since a later release may add some."""
        plain = (bool, int, float, str, tuple)
        return [
            (name, self.read(value))
            for name, value in sorted(given.items())
            if value is not (default := usual.get(name, _MISSING))
            and not (isinstance(value, plain) and repr(value) == repr(default))
        ]


def _is_changed_by(following: list[dis.Instruction]) -> bool:
    """Whether the next instructions write into the object that has just been loaded."""
    names = [step.opname for step in following[:3]]
    calls = names[:1] == ["LOAD_ATTR"] and following[0].argval in _CHANGING_METHODS
    return calls or names[1:2] == ["STORE_SUBSCR"] or names[1:] == ["COPY", "COPY"]


def _is_written_method(member: Any) -> bool:
    function = inspect.unwrap(member) if isinstance(member, FunctionType) else None
    return isinstance(function, FunctionType) and not (
        function.__code__.co_qualname.startswith("__create_fn__")
        or function.__globals__.get("__name__", "").partition(".")[0] in _FRAMEWORKS
    )


def _is_generated(name: str) -> bool:
    """Whether Python or Flax, and not the user, gave a class this private attribute."""
    return name.startswith(("__", "_abc", "_is_", "_state", "_parent", "_compact", "_flax"))


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            values[name] = cell.cell_contents
    return values


def _is_installed(file: str | None) -> bool:
    places = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    return file is not None and (file.startswith(places) or "/site-packages/" in file)


def _contents(array: Any) -> object:
    if jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    data = np.asarray(array)
    contents = b"" if data.dtype == object else data.tobytes()
    return str(data.dtype), data.shape, hashlib.sha256(contents).hexdigest()
