"""What a report is made of. All strings are plain text: each writer escapes them itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]


class Curve(NamedTuple):
    steps: Floats
    """The steps at which there is a value, in strictly increasing order."""
    values: Floats


class Note(NamedTuple):
    """Something that a reader must know before trusting the numbers."""

    where: str
    text: str


class Spread(NamedTuple):
    """A mean over seeds, with their standard deviation and number where those are known."""

    mean: float
    std: float | None = None
    seeds: int | None = None
    best: bool = False


class Interval(NamedTuple):
    """An estimate, with its confidence interval where there is one."""

    value: float
    low: float | None = None
    high: float | None = None


type Cell = str | int | float | Spread | Interval | None


@dataclass(frozen=True)
class Table:
    name: str
    """The last part of its file names, which follows the chapter's name."""
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    digits: int = 2
    context: Mapping[str, str | list[str]] = field(default_factory=dict)
    """Extra columns for the CSV file, which has no caption: one text for all rows, or a list."""


@dataclass(frozen=True)
class Picture:
    name: str
    """The last part of its file names, which follows the chapter's name."""
    caption: str
    png: bytes
    pdf: bytes
    inches: float
    """The width at which it was drawn."""


type Item = str | Note | Table | Picture


class Section(NamedTuple):
    title: str
    items: Sequence[Item]
    """The notes among them are shown at the top of the chapter, where nobody can miss them."""


class Chapter(NamedTuple):
    """The sections about one set of runs that can be compared with each other."""

    name: str
    """The first part of the file names of its tables and pictures."""
    title: str
    notes: Sequence[Note]
    sections: Sequence[Section]
    """The first gives the answer, and is the only one that the page does not fold away."""

    def stem(self, item: Table | Picture) -> str:
        return f"{self.name}-{item.name}"


class Report(NamedTuple):
    title: str
    summary: str
    notes: Sequence[Note]
    """On the runs that were skipped, and whatever else concerns no single chapter."""
    chapters: Sequence[Chapter]
