"""The text files of a seed's folder. `docs/run-format.md` explains each field."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, Required, TypedDict

from jaxrl_apdac.base.config import Value
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.runs.migrate import complete_network

type SettingValues = dict[str, bool | int | float | str]
type Row = dict[str, float]
"""Metrics by name. A line of `metrics.jsonl` also has its `step`."""
FORMAT_VERSION = 1
RUN, METRICS, SCORES, POLICY = "run.json", "metrics.jsonl", "scores.json", "policy.safetensors"
CHECKPOINTS = "checkpoints"
_RUN_SHAPE = {
    "study": str,
    "seed": int,
    "steps": int,
    "settings": dict,
    "evaluation": {"episodes?": int},
    "origin?": {"*": str},
    "network?": {"standard?": {"options?": dict}},
    "command?": [str],
    "chosen?": [str],
    "code?": {"*": str},
    "same_code?": [str],
    "fresh_games?": [int],
    "start_step?": int,
    "earlier_starts?": [{"start_step": int}],
}
_SCORES_SHAPE = {"step": int, "returns": {"*": [float]}}
_KINDS = {
    int: "a whole number from 0",
    float: "a number",
    str: "text",
    dict: "an object",
    list: "a list",
}


class Departure(TypedDict):
    """A setting that does not have the paper's value."""

    value: Value
    paper: Value


class EvaluationRecord(TypedDict, total=False):
    every: int
    curve_episodes: int
    episodes: int
    sets: list[str]
    levels: dict[str, list[int]]


class Origin(TypedDict, total=False):
    """Where a user's method or environment came from. It is left out if both are built in."""

    label: str
    derived_from: str
    """The built-in method."""
    algo: str
    env: str
    """These two are references such as `FILE.py:NAME`, if the run was given any."""


class InitialPolicy(TypedDict):
    """The policy of `--init-from`."""

    path: str
    env: str
    algo: str
    seed: int
    step: int


class Start(TypedDict, total=False):
    """How and where one command trained a seed."""

    start_step: int
    command: list[str]
    versions: dict[str, str]
    device: str
    device_count: int
    precision: str


class RunRecord(Start, total=False):
    """`run.json`."""

    format_version: int
    study: Required[str]
    seed: int
    settings: Required[SettingValues]
    chosen: list[str]
    departures: dict[str, Departure]
    code: dict[str, str]
    same_code: list[str]
    origin: Origin
    init_from: InitialPolicy
    network: dict[str, Any]
    parameters: int
    steps: Required[int]
    evaluation: Required[EvaluationRecord]
    earlier_starts: list[Start]
    fresh_games: list[int]
    failure: str | None


class PolicyHeader(TypedDict):
    """The metadata of `policy.safetensors`."""

    study: str
    seed: int
    step: int
    settings: SettingValues
    network: dict[str, Any]
    origin: NotRequired[Origin]


class Scores(TypedDict):
    """`scores.json`. An evaluation leaves it to the loop to add the step."""

    step: NotRequired[int]
    returns: dict[str, list[float]]
    attention: NotRequired[dict[str, dict[str, float]]]
    untrained: NotRequired[bool]


def seed_path(run: Path, seed: int) -> Path:
    return run / f"seed-{seed:03d}"


def earlier_path(seed: Path, step: int) -> Path:
    """Where the result at `step` is kept once the seed is trained further."""
    return seed / "earlier" / str(step)


def check_version(record: object, path: Path) -> None:
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by jaxrl_apdac")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this jaxrl_apdac reads up to "
            f"{FORMAT_VERSION}. Upgrade it."
        )


def read_run(seed: Path) -> RunRecord:
    path = seed / RUN
    run: RunRecord = parse_json(path.read_bytes(), path)
    check_version(run, path)
    check_shape(run, _RUN_SHAPE, path)
    complete_network(run.get("network"))
    return run


def read_scores(seed: Path) -> Scores | None:
    if not (path := seed / SCORES).exists():
        return None
    scores: Scores = parse_json(path.read_bytes(), path)
    check_shape(scores, _SCORES_SHAPE, path)
    if not all(scores["returns"].values()):
        raise InputError(f"{path} is damaged: a set has no returns")
    return scores


def read_metrics(seed: Path) -> tuple[list[Row], bool]:
    """The rows, and whether the last line was cut short, as a kill can leave it."""
    path = seed / METRICS
    lines = path.read_bytes().strip().splitlines() if path.exists() else []
    rows: list[Row] = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            where = f"line {number} of {path}"
            try:
                rows.append(parse_json(line, where))
            except InputError:
                if number == len(lines):
                    return rows, True
                raise
            check_shape(rows[-1], {"step": int}, where)
    return rows, False


def missing_rows(rows: list[Row], settings: Mapping[str, Any], step: int) -> str | None:
    """In words, the rows up to `step` that are not there. Every iteration has one."""
    # Settings that do not give the length of an iteration leave only the last row to expect.
    stride = max(settings.get("num_envs", 0) * settings.get("rollout_steps", 0) or step, 1)
    wanted = range(stride, step + 1, stride)
    present = {row["step"] for row in rows if row["step"] in wanted}
    if len(present) == len(wanted):
        return None
    first = next(due for due in wanted if due not in present)
    return f"{len(wanted) - len(present):,} of {len(wanted):,} rows, first that of step {first:,}"


def write_json(path: Path, record: Mapping[str, object]) -> None:
    write_atomically(path, (json.dumps(record, indent=1) + "\n").encode())


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file so that a kill or a full disk leaves either the old or the new one."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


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
