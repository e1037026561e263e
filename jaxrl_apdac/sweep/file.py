"""A sweep file in; its grids, with every name and type checked, out."""

import datetime
import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from jaxrl_apdac.base.checks import choose, plain_name
from jaxrl_apdac.base.config import Setting, Value, convert, convert_all
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.limits import (
    MOST_DIGITS,
    MOST_NESTING,
    MOST_SWEEP_BYTES,
    MOST_SWEEP_JOBS,
    MOST_SWEEP_SEEDS,
)
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.base.paths import parse_path
from jaxrl_apdac.families.registry import COMMANDS, find_method, flags_of
from jaxrl_apdac.training.machine import nearest_existing

type Table = dict[str, Any]
"""A table of the TOML file, before its values are checked."""

_SHIPPED = Path(__file__).parents[2] / "experiments" / "sweeps"
_LONG_DOTTED_KEY = re.compile(
    rf"""(\.[ \t]*([\w-]+|"(\\.|[^"\\])*"|'[^']*')[ \t]*){{{MOST_NESTING}}}"""
)
_TOP_ONLY = ("out", "grid", "slurm")
_COUNTS = {"seeds": 1, "first_seed": 0, "seeds_per_job": 1}  # each with its least value
# The values of `[slurm]` are written into a batch script, so each must match its pattern in full.
_NAMES = r"[\w.,:@+\[\]-]+", "a name"
_COUNT = r"[1-9]\d{0,8}", "a whole number from 1"
_SLURM_FORMS = {
    "time": (
        r"\d{1,9}|(\d{1,4}-)?\d{1,4}:[0-5]\d:[0-5]\d",
        'minutes, or a time such as "12:00:00" or "2-00:00:00"',
    ),
    "partition": _NAMES,
    "account": _NAMES,
    "qos": _NAMES,
    "exclude": _NAMES,
    "constraint": (r"[\w.,:&|*()\[\]-]+", 'features such as "a100|h100"'),
    "gpus": (r"([\w.-]+:)?\d{1,3}", 'a count, or a type and a count such as "a100:1"'),
    "cpus": _COUNT,
    "memory": (r"[1-9]\d{0,8}[MGTmgt][Bb]?", 'a size such as "32G"'),
    "max_jobs": _COUNT,
    "save_seconds": _COUNT,
}

type _Flags = Mapping[str, Mapping[str, Setting]]
"""The settings of each command."""


class Grid(NamedTuple):
    command: str
    fixed: dict[str, Value]
    axes: dict[str, list[Any]]
    seeds: range
    seeds_per_job: int

    @property
    def points(self) -> int:
        return math.prod(map(len, self.axes.values()))


class Resources(NamedTuple):
    """The `[slurm]` table, which says what each job asks of the cluster."""

    time: int
    """The time limit of each job, in minutes."""
    save_seconds: int
    """How long before that limit a job is told to save."""
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    exclude: str | None = None
    gpus: str = "1"
    cpus: int | None = None
    """Cores for each job. If the file names none, the size of the nodes decides."""
    memory: str | None = None
    max_jobs: int | None = None

    @property
    def uses_gpus(self) -> bool:
        return int(self.gpus.rpartition(":")[2]) > 0

    @classmethod
    def read(cls, table: dict[str, Any]) -> Self:
        values: dict[str, Any] = {}
        for key, given in table.items():
            pattern, wanted = _SLURM_FORMS[key]
            plain = type(given) in (str, int, datetime.time)
            if not plain or not re.fullmatch(pattern, str(given), re.ASCII):
                raise InputError(f"slurm.{key} must be {wanted}, got {given!r}")
            values[key] = int(str(given)) if _SLURM_FORMS[key] is _COUNT else str(given)
        if "time" not in values:
            raise InputError('slurm.time is required: each job\'s limit, such as "12:00:00"')
        minutes = values["time"] = _minutes(values["time"])
        # Slurm may warn a minute early.
        if minutes < 2:
            raise InputError("slurm.time must be at least 2 minutes")
        most = min(60 * minutes - 90, 65_535)
        if values.setdefault("save_seconds", min(300, 15 * minutes)) > most:
            raise InputError(f"slurm.save_seconds must be at most {most:,}, to leave time to train")
        return cls(**values)


def _minutes(time: str) -> int:
    if time.isdigit():
        return int(time)
    days, hours, minutes, seconds = map(int, ["0", *re.split("[-:]", time)][-4:])
    return (24 * days + hours) * 60 + minutes + (seconds > 0)


class Sweep(NamedTuple):
    name: str
    out: Path
    grids: list[Grid]
    slurm: Resources | None


def read_sweep(file: Path, changes: Sequence[str] = ()) -> Sweep:
    """`file` may be the bare name of a shipped file. `changes` are KEY=VALUE."""
    path = _locate(file)
    with path.open("rb") as stream:
        data = stream.read(MOST_SWEEP_BYTES + 1)
    if len(data) > MOST_SWEEP_BYTES:
        raise InputError(f"{path} is no sweep file: the limit is {MOST_SWEEP_BYTES:,} bytes")
    try:
        top = _read_toml(data.decode("utf-8-sig"), str(path))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
    methods = _users_methods(top, changes)
    flags = {command: flags_of(command, *methods) for command in COMMANDS}
    settings = [key for known in flags.values() for key in known if key not in ("out", "dry_run")]
    keys = [*_TOP_ONLY, "command", *_COUNTS, *settings]
    top = _spelled(top, keys)
    tables = _tables(top.pop("grid", {}), keys)
    if "slurm" in top:
        if not isinstance(top["slurm"], dict):
            raise InputError("slurm must be a table, written [slurm]")
        top["slurm"] = _spelled(top["slurm"], Resources._fields, "[slurm] key")
    for change in changes:
        _apply(change, top, tables, keys)

    out = _out(top.pop("out", "runs"))
    slurm = Resources.read(top.pop("slurm")) if "slurm" in top else None
    grids = []
    for number, table in enumerate(tables, 1):
        try:
            grids.append(_grid(top | table, flags))
        except InputError as error:
            raise InputError(f"grid {number}: {error}" if len(tables) > 1 else error) from None
    _check_size(grids)
    return Sweep(path.stem, out, grids, slurm)


def _locate(file: Path) -> Path:
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"))}
    if not file.is_file() and str(file) in shipped:
        return shipped[str(file)]
    if not file.exists() or file.is_dir():
        raise InputError(f"{file} is not a file, nor one of the sweeps {', '.join(shipped)}")
    return file


def _read_toml(text: str, source: str) -> Table:
    """Parse TOML, but refuse nesting and numbers that would stall or overflow the code after it."""
    too_deep = InputError(f"{source} is nested too deeply: the limit is {MOST_NESTING} levels")
    too_large = InputError(f"{source} holds a whole number of more than {MOST_DIGITS} digits")
    if _LONG_DOTTED_KEY.search(text):  # the parser's time grows with the square of its length
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:  # Python refuses to read thousands of digits
        raise too_large from None
    level: list[Any] = [table]
    for _ in range(MOST_NESTING + 1):
        if any(isinstance(x, int) and abs(x) >= 10**MOST_DIGITS for x in level):
            raise too_large
        nested = [
            x.values() if isinstance(x, dict) else x for x in level if type(x) in (dict, list)
        ]
        if not (level := [item for items in nested for item in items]):
            return table
    raise too_deep


def _spelled(table: Mapping[str, Any], keys: Iterable[str], kind: str = "key") -> Table:
    spelled = {}
    for given, value in table.items():
        if (key := choose(kind, given, keys)) in spelled:
            raise InputError(f"{key} is given twice")
        spelled[key] = value
    return spelled


def _tables(given: object, keys: Sequence[str]) -> list[Table]:
    tables = [given] if isinstance(given, dict) else given
    if not (isinstance(tables, list) and tables and all(isinstance(x, dict) for x in tables)):
        raise InputError("grid must be one or more tables, each written [[grid]]")
    tables = [_spelled(table, keys) for table in tables]
    if misplaced := [key for table in tables for key in table if key in _TOP_ONLY]:
        raise InputError(f"{misplaced[0]} belongs at the top of the file, not in a [[grid]]")
    return tables


def _users_methods(top: Table, changes: Sequence[str]) -> list[Method]:
    """Load the methods that the sweep refers to, since the fields of their configs are keys."""

    def algos(key: str, value: object) -> Iterator[str]:
        if isinstance(value, dict):
            yield from (algo for entry in value.items() for algo in algos(*entry))
        elif isinstance(value, list):
            yield from (algo for item in value for algo in algos(key, item))
        elif plain_name(key) == "algo" and isinstance(value, str):
            yield value

    changed = [algo for key, _, value in map(_read_change, changes) for algo in algos(key, value)]
    found = [x for x in map(find_method, changed or algos("", top)) if isinstance(x, Method)]
    by_name = {method.name: method for method in found}
    for method in found:
        if by_name[method.name] is not method:
            raise InputError(f"two methods of this sweep have the name {method.name}")
    return found


def _read_change(change: str) -> tuple[str, str, object]:
    """The key of KEY=VALUE, its value as text, and its value as TOML reads it."""
    key, equals, text = change.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, got {change!r}")
    try:
        return key, text, _read_toml(f"value = {text}", f"--set {key}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("["):
            raise InputError(f'--set {key}: write a list as in TOML, such as ["a", "b"]') from None
        return key, text, text


def _apply(change: str, top: Table, tables: list[Table], keys: Sequence[str]) -> None:
    """Replace the key wherever the file has it, or else add it at the top."""
    key, text, value = _read_change(change)
    table, dot, inner = key.partition(".")
    if dot and plain_name(table) == "slurm":
        top.setdefault("slurm", {})[choose("[slurm] key", inner, Resources._fields)] = value
        return
    key = choose("key", key, (key for key in keys if key not in ("grid", "slurm")))
    for place in [place for place in (top, *tables) if key in place] or [top]:
        place[key] = text if key in ("out", "name") else value


def _out(given: object) -> Path:
    if not isinstance(given, str) or not given or not given.isprintable():
        raise InputError(f"out must be the path of one folder, got {given!r}")
    out = parse_path(given).absolute()
    # submitit and Slurm both rewrite these signs in the paths of logs.
    if not str(out).isprintable() or {"%", "\\"} & set(str(out)):
        raise InputError(f"out must have no %, backslash or control character, got {str(out)!r}")
    if not (existing := nearest_existing(out)).is_dir():
        raise InputError(f"out must be a folder, but {existing} is a file")
    return out


def _grid(values: Table, flags: _Flags) -> Grid:
    for key in ("command", "env"):
        if key not in values:
            raise InputError(f"{key} is required")
    for key, value in values.items():
        if value == []:
            raise InputError(f"{key} is an empty list")
        if isinstance(value, list) and key in ("command", "name", "host"):
            raise InputError(f"{key} cannot be a list; write a [[grid]] for each")
        if isinstance(value, list) and key in _COUNTS:
            raise InputError(
                f"{key} cannot be a list; seeds = 3 trains 0, 1 and 2, or from first_seed"
            )
    command = choose("command", str(values.pop("command")), COMMANDS)
    counts = {key: _count(key, values.pop(key)) for key in _COUNTS if key in values}
    first, seeds = counts.get("first_seed", 0), counts.get("seeds", 1)
    if foreign := [key for key in values if key not in flags[command]]:
        raise InputError(f"{foreign[0]} is not a setting of the command {command}")

    fixed = {key: value for key, value in values.items() if not isinstance(value, list)}
    axes = {
        key: list(dict.fromkeys(convert(flags[command][key], item) for item in items))
        for key, items in values.items()
        if key not in fixed
    }
    per_job = counts.get("seeds_per_job", seeds)
    return Grid(
        command, convert_all(fixed, flags[command]), axes, range(first, first + seeds), per_job
    )


def _count(key: str, given: object) -> int:
    if type(given) is not int or not _COUNTS[key] <= given < 2**30:
        raise InputError(
            f"{key} must be a whole number from {_COUNTS[key]} to {2**30 - 1:,}, got {given!r}"
        )
    return given


def _check_size(grids: Sequence[Grid]) -> None:
    jobs = sum(grid.points * math.ceil(len(grid.seeds) / grid.seeds_per_job) for grid in grids)
    seeds = sum(grid.points * len(grid.seeds) for grid in grids)
    for kind, size, limit in (("jobs", jobs, MOST_SWEEP_JOBS), ("seeds", seeds, MOST_SWEEP_SEEDS)):
        if size > limit:
            raise InputError(f"this sweep has {size:,} {kind}, and the limit is {limit:,}")
