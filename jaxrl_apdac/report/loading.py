"""Seed folders in; the little that a report needs of each, checked, out."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.words import printable
from jaxrl_apdac.report.content import Curve, Note
from jaxrl_apdac.runs import records
from jaxrl_apdac.runs.policy_file import read_header
from jaxrl_apdac.runs.records import EvaluationRecord, Row, RunRecord, Scores, check_shape
from jaxrl_apdac.runs.stored import search

_SHAPE = {"evaluation": {"levels?": {"*": [int]}}, "versions?": dict}


@dataclass(frozen=True, kw_only=True, eq=False)
class Seed:
    path: Path
    where: str
    """The seed's folder, as the report names it."""
    name: str
    """The name of the run's folder."""
    family: str
    env: str
    algo: str
    number: int
    budget: int
    settings: dict[str, Any]
    evaluation: EvaluationRecord
    code: Mapping[str, str]
    """Digests of the `method` and of the `environment`, for each that is a user's code."""
    record: RunRecord
    """All of `run.json`."""
    step: int
    """How far it got."""
    flaws: Sequence[str]
    """What is amiss with files that the report can do without, as sentences."""
    curves: Mapping[str, Curve]
    """Every metric whose name ends in `/return` or starts with `attention/`."""
    scores: Mapping[str, float]
    """The final mean return on each evaluation set. Empty until the seed is finished."""
    episodes: Mapping[str, int]
    """How many episodes each of `scores` is the mean of."""
    final: Scores
    """All of `scores.json`. Empty until the seed is finished."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What it is taken to have had for a setting that it does not record."""


def load(folder: Path, required: Mapping[str, Collection[str]]) -> tuple[list[Seed], list[Note]]:
    """The usable seeds at or below `folder`, and a note on each of the rest.

    `required` maps each family that the report covers to the settings that its runs must have.
    """
    paths, skipped = search(folder)
    root = folder.parent if paths == [folder] else folder

    def name(path: Path) -> str:
        return printable(path.relative_to(root).as_posix())

    seeds = []
    notes = [Note(name(path), f"Skipped: {printable(why)}.") for path, why in skipped.items()]
    for path in paths:
        where, run = name(path), printable(path.parent.name)
        try:
            seeds.append(seed := _read(path, where, run, required))
            # While a seed is being extended, its result at the earlier budget still counts.
            if not seed.scores and (scores := records.read_scores(path)):
                kept = records.earlier_path(path, scores["step"])
                if (kept / records.RUN).exists():
                    seeds.append(_read(kept, where, run, required))
        except (InputError, OSError) as error:
            reason = printable(str(error).replace(f"{path}{os.sep}", ""))
            notes.append(Note(where, f"Skipped: {reason.rstrip('.')}."))
        except KeyError as error:
            notes.append(Note(where, f"Skipped: its files lack the field {error}."))
        except (AttributeError, OverflowError, TypeError, ValueError):
            notes.append(Note(where, "Skipped: its files do not follow the run format."))
    return seeds, notes


def _read(path: Path, where: str, name: str, required: Mapping[str, Collection[str]]) -> Seed:
    run = records.read_run(path)
    check_shape(run, _SHAPE, path / records.RUN)
    if run["study"] not in required:
        raise InputError(f"the study {run['study']!r} is not covered by this report")
    settings: dict[str, Any] = dict(run["settings"])
    budget = run["steps"]
    if missing := sorted({"env", "algo", *required[run["study"]]} - settings.keys()):
        raise InputError(f"its settings lack {', '.join(missing)}")
    if any(x.keys() != {"value", "paper"} for x in run.get("departures", {}).values()):
        raise InputError("its departures lack their values")
    if budget < 1:
        raise InputError(f"its budget is {budget} steps")
    rows, cut = records.read_metrics(path)
    final = records.read_scores(path)
    final = final if final and final["step"] == budget else Scores(returns={})
    returns = _returns(final["returns"])
    step = budget if returns else max((int(row["step"]) for row in rows), default=0)
    flaws = ["The last line of its metrics was cut short and is ignored."] if cut else []
    if missing_rows := records.missing_rows(rows, settings, step):
        flaws.append(f"Its metrics lack {missing_rows}.")
    if final.get("untrained"):
        flaws.append("Its budget ends within the warm-up, so its scores are an untrained policy's.")
    return Seed(
        path=path,
        where=where,
        name=name,
        family=run["study"],
        env=printable(settings["env"]),
        algo=printable(settings["algo"]),
        number=int(run["seed"]),
        budget=budget,
        settings=settings,
        evaluation=run["evaluation"],
        code={part: printable(digest) for part, digest in run.get("code", {}).items()},
        record=run,
        step=step,
        flaws=flaws + _check_policy(path, run),
        curves=_curves(rows),
        scores={name: float(np.mean(values)) for name, values in returns.items()},
        episodes={name: len(values) for name, values in returns.items()},
        final=final,
    )


def _check_policy(path: Path, run: RunRecord) -> list[str]:
    """The flaws of any policy. One that belongs to another seed disqualifies the folder."""
    try:
        header = read_header(path / records.POLICY) if (path / records.POLICY).exists() else run
    except InputError:
        return ["Its policy file is damaged. Training restores it if the checkpoint is there."]
    if header["seed"] != run["seed"]:
        raise InputError(
            f"it is labelled seed {run['seed']}, but is a copy of seed {header['seed']}"
        )
    return []


def _returns(sets: Mapping[str, list[float]]) -> dict[str, list[float]]:
    returns = {name: [float(x) for x in values] for name, values in sets.items()}
    if not all(values and np.isfinite(values).all() for values in returns.values()):
        raise InputError("its final returns are missing or not finite")
    return returns


def _curves(rows: list[Row]) -> dict[str, Curve]:
    curves = {}
    for key in set().union(*rows):
        if key.endswith("/return") or key.startswith("attention/"):
            by_step = {row["step"]: row[key] for row in rows if key in row}
            points = np.array(sorted(by_step.items()), dtype=float)
            points = points[np.isfinite(points).all(axis=1)]
            if len(points):
                curves[key] = Curve(*points.T)
    return curves
