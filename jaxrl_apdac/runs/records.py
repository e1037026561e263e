"""The text files of a seed's folder: `run.json`, `metrics.jsonl` and `scores.json`."""

import json
import os
import re
from pathlib import Path
from typing import Any

from jaxrl_apdac.interface import InputError

FORMAT_VERSION = 1
RUN, METRICS, SCORES, POLICY = "run.json", "metrics.jsonl", "scores.json", "policy.safetensors"

type Record = dict[str, Any]


def seed_path(run: Path, seed: int) -> Path:
    return run / f"seed-{seed:03d}"


def find_seeds(folder: Path, *, recursive: bool) -> list[Path]:
    """The seed folders at or below `folder`, ordered by run and then by number."""
    if (folder / RUN).is_file():
        return [folder]
    files = folder.glob(f"{'**/' if recursive else ''}seed-*/{RUN}")
    seeds = [file.parent for file in files if re.fullmatch(r"seed-\d+", file.parent.name)]
    return sorted(seeds, key=lambda path: (path.parent, int(path.name.removeprefix("seed-"))))


def check_version(version: object, path: Path) -> None:
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by jaxrl_apdac")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this jaxrl_apdac reads up to "
            f"{FORMAT_VERSION}. Upgrade it."
        )


def read_run(seed: Path) -> Record:
    run = _read_json(seed / RUN)
    check_version(run.get("format_version"), seed / RUN)
    return run


def read_scores(seed: Path) -> Record | None:
    return _read_json(seed / SCORES) if (seed / SCORES).exists() else None


def scored_step(seed: Path, episodes: int) -> int | None:
    """The step of a seed's final score, if it has that many episodes a set and a policy."""
    scores = read_scores(seed)
    if scores is None or any(len(returns) != episodes for returns in scores["returns"].values()):
        return None
    return scores["step"] if (seed / POLICY).exists() else None


def read_metrics(seed: Path) -> tuple[list[Record], bool]:
    """The rows, and whether the last line was cut short, as a kill can leave it."""
    path = seed / METRICS
    lines = path.read_bytes().strip().splitlines() if path.exists() else []
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows.append(json.loads(line))
        except ValueError:
            if number == len(lines):
                return rows, True
            raise InputError(f"line {number} of {path} is damaged") from None
    return rows, False


def write_json(path: Path, record: Record) -> None:
    write_atomically(path, (json.dumps(record, indent=1) + "\n").encode())


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file so that a kill or a full disk leaves either the old or the new one."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _read_json(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(record, dict):
        raise InputError(f"{path} was not written by jaxrl_apdac")
    return record
