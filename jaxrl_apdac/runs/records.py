"""The text files of a seed's folder: `run.json`, `metrics.jsonl` and `scores.json`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl_apdac.interface import InputError
from jaxrl_apdac.runs.schema import Row, RunRecord, Scores
from jaxrl_apdac.runs.shapes import check_shape, parse_json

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
    "command?": [str],
    "chosen?": [str],
    "code?": {"*": str},
    "same_code?": [str],
    "fresh_games?": [int],
    "start_step?": int,
    "earlier_starts?": [{"start_step": int}],
}
_SCORES_SHAPE = {"step": int, "returns": {"*": [float]}}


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
