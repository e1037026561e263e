"""The folder of each run: one for each different run, and the same one as a grid grows."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from jaxrl_apdac.base.config import Value, Values
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.words import literal
from jaxrl_apdac.families.registry import FAMILIES
from jaxrl_apdac.runs.records import SettingValues
from jaxrl_apdac.runs.stored import furthest_run
from jaxrl_apdac.training.settings import Settings

_LONGEST = 200  # bytes; file systems allow 255


@dataclass(frozen=True, eq=False)
class Point:
    """One combination of a grid's values."""

    command: str
    given: dict[str, Value]
    settings: Settings[Any]
    swept: set[str]
    """The settings that its name shows. All points of a grid share this set."""

    @cached_property
    def values(self) -> dict[str, Value]:
        """Everything but where it is kept, spelled one way."""
        values = vars(self.settings.options) | self.settings.recorded
        return {key: value for key, value in values.items() if key not in ("name", "out", "host")}

    @cached_property
    def base(self) -> str:
        return self.settings.options.name or self.settings.default_name

    @cached_property
    def identity(self) -> Hashable:
        return self.base, frozenset((self.values | {"steps": self.settings.budget}).items())

    def name(self) -> str:
        in_base = {"algo", "preset", *FAMILIES[self.settings.family].named_settings}
        shown = {"env"} if self.settings.options.name else {"env", *in_base}
        paths = {key: value for key, value in self.given.items() if isinstance(value, Path)}
        values = self.given | self.values | paths  # settings hold only a digest of the contents
        labels = [f"{key}={_safe(values[key])}" for key in sorted(self.swept - shown)]
        name = ",".join([self.base, *labels])
        if len(name.encode()) <= _LONGEST:
            return name
        return f"{name.encode()[: _LONGEST - 9].decode(errors='ignore')}~{_digest(name)}"


def name_runs(points: Sequence[Point], out: Path) -> dict[Point, str]:
    """A folder name for each of these points, which are all different runs."""
    while True:
        places = defaultdict(list)
        for point in points:
            places[point.settings.env, point.name().casefold()].append(point)
        if not (crowded := [group for group in places.values() if len(group) > 1]):
            return _as_on_disk({point: point.name() for point in points}, out)
        if not any([_tell_apart(group) for group in crowded]):  # noqa: C419  # all must run
            raise InputError(f"different runs would share the name {crowded[0][0].name()!r}")


def _tell_apart(namesakes: Sequence[Point]) -> bool:
    """Show the fixed values in which points of different grids differ. True if any were new."""
    before = sum(len(point.swept) for point in namesakes)
    for point in namesakes:
        point.swept.update(
            key
            for key in point.given.keys() & point.values.keys()
            if any(other.values.get(key) != point.values[key] for other in namesakes)
        )
    return sum(len(point.swept) for point in namesakes) > before


def _as_on_disk(names: dict[Point, str], out: Path) -> dict[Point, str]:
    """A new axis lengthens names, so a run that is on disk under another name keeps that one.

    Its other games take that name too, because the report joins games by name.
    """
    taken = {out / point.settings.env / name for point, name in names.items()}
    defaults = {point.settings.method.name: point.settings.declared_defaults for point in names}
    stored, bases = defaultdict(list), tuple({point.base for point in names})
    for folder in sorted({x for env in {x.parent for x in taken} for x in env.glob("*/")} - taken):
        if folder.name.startswith(bases) and (run := furthest_run(folder)):
            usual = defaults.get(str(run["settings"].get("algo")), {})
            stored[_key(run["settings"], usual)].append((folder, run["steps"]))

    new = {x: name for x, name in names.items() if not (out / x.settings.env / name).exists()}
    found = {
        point: folder
        for point in new
        for folder, steps in stored[_key(point.settings.recorded, point.settings.declared_defaults)]
        if _may_be_named(point, folder.name, steps)
    }
    earlier = {names[point]: folder.name for point, folder in found.items()}
    for point, name in new.items():
        folder = found.get(point, out / point.settings.env / earlier.get(name, name))
        if folder not in taken and (point in found or not folder.exists()):
            names[point] = folder.name
            taken.add(folder)
    return names


def _key(settings: SettingValues, defaults: Values) -> Hashable:
    """Settings at their defaults are left out, because an older run may not record them."""
    plain = [(name, x) for name, x in settings.items() if isinstance(x, int | float | str)]
    return frozenset((name, value) for name, value in plain if value != defaults.get(name))


def _may_be_named(point: Point, name: str, steps: int) -> bool:
    """Whether a stored run's settings and `steps` prove every label that only one name has."""
    proven = {*point.settings.recorded, *(["steps"] if steps == point.settings.budget else [])}
    labels = set(name.split(",")) ^ set(point.name().split(","))
    return f"{name},".startswith(f"{point.base},") and {x.split("=")[0] for x in labels} <= proven


def _safe(value: object) -> str:
    """Text for a folder's name. Different values never give the same."""
    if isinstance(value, int | float):
        return literal(value).replace("+", "")
    text = str(value)
    plain = text.replace(",", "+").replace("/", "_")
    if re.fullmatch(r"[a-z0-9.,/-]+", text):
        return plain
    return f"{re.sub(r'[^A-Za-z0-9.+-]+', '_', plain)[-40:]}~{_digest(text)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
