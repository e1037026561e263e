"""The folder of each run: one for each different run, and the same one as a grid grows."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from jaxrl_apdac.config import Value, Values
from jaxrl_apdac.families.registry import FAMILIES
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.report.words import literal
from jaxrl_apdac.runs import records
from jaxrl_apdac.runs.finding import seeds_of
from jaxrl_apdac.runs.schema import RunRecord, SettingValues
from jaxrl_apdac.runs.stored import without_later_settings
from jaxrl_apdac.settings import Settings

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
        in_base = {"algo", "preset", *FAMILIES[self.settings.study].named_settings}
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
            return _keep_earlier_names({point: point.name() for point in points}, out)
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


def _keep_earlier_names(names: dict[Point, str], out: Path) -> dict[Point, str]:
    """A new axis lengthens names, so a run that is on disk under another name keeps that one.

    Its other games take that name too, because the report joins games by name.
    """
    wanted = {(point.settings.env, name) for point, name in names.items()}
    bases = tuple({point.base for point in names})
    defaults = {point.settings.method.name: point.settings.declared_defaults for point in names}
    spare = defaultdict(list)  # by settings, so that no point is compared with every folder
    for env in {env for env, _ in wanted}:
        for folder in sorted((out / env).glob("*/")):
            unclaimed = (env, folder.name) not in wanted and folder.name.startswith(bases)
            if unclaimed and (saved := _saved_run(folder)):
                usual = defaults.get(str(saved["settings"].get("algo")), {})
                spare[env, _key(saved["settings"], usual)].append((folder, saved))

    earlier: dict[str, str] = {}
    for point, name in names.items():
        if not (out / point.settings.env / name).exists():
            key = _key(point.settings.recorded, point.settings.declared_defaults)
            for folder, saved in spare[point.settings.env, key]:
                if _holds(folder, saved, point):
                    earlier.setdefault(name, folder.name)
                    break
    for point, name in names.items():
        env, other = point.settings.env, earlier.get(name, name)
        there = out / env / other
        if (env, other) in wanted or (out / env / name).exists():
            continue
        if not there.exists() or _holds(there, _saved_run(there), point):
            names[point] = other
            wanted.add((env, other))
    return names


def _saved_run(folder: Path) -> RunRecord | None:
    recorded = (seed for seed in seeds_of(folder) if (seed / records.RUN).exists())
    return next(map(records.read_run, recorded), None)


def _key(settings: SettingValues, defaults: Values) -> Hashable:
    """Settings at their defaults are left out, because an older run may not record them."""
    plain = [(name, x) for name, x in settings.items() if isinstance(x, int | float | str)]
    return frozenset((name, value) for name, value in plain if value != defaults.get(name))


def _holds(folder: Path, saved: RunRecord | None, point: Point) -> bool:
    """Whether `folder` has this run, with proof of every label that only one name has."""
    if not saved or not f"{folder.name},".startswith(f"{point.base},"):
        return False
    proven = set(point.settings.recorded) | (
        {"steps"} if saved["steps"] == point.settings.budget else set()
    )
    labels = set(folder.name.split(",")) ^ set(point.name().split(","))
    recorded, defaults = point.settings.recorded, point.settings.declared_defaults
    same = saved["settings"] == without_later_settings(recorded, saved["settings"], defaults)
    return same and all(x.split("=")[0] in proven for x in labels)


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
