"""Reads the `[slurm]` table of a sweep file, which says what each job asks of the cluster."""

import datetime
import re
from typing import Any, NamedTuple, Self

from jaxrl_apdac.interface import InputError

# The values are written into a batch script, so each must match its pattern in full.
_NAMES = r"[\w.,:@+\[\]-]+", "a name"
_COUNT = r"[1-9]\d{0,8}", "a whole number from 1"
_FORMS = {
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


class Resources(NamedTuple):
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
            pattern, wanted = _FORMS[key]
            plain = type(given) in (str, int, datetime.time)
            if not plain or not re.fullmatch(pattern, str(given), re.ASCII):
                raise InputError(f"slurm.{key} must be {wanted}, got {given!r}")
            values[key] = int(str(given)) if _FORMS[key] is _COUNT else str(given)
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
