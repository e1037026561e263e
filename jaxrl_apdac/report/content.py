"""What a report is made of. All strings are plain text: each writer escapes them itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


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


@dataclass(frozen=True, kw_only=True)
class Table:
    name: str
    """The end of its files' names."""
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    digits: int = 2
    context: Mapping[str, str] = field(default_factory=dict)
    """Constant columns that tell a CSV file's reader what the caption tells the others."""
    folded: bool = False
    """Whether the page hides it until it is asked for."""


@dataclass(frozen=True, kw_only=True)
class Picture:
    name: str
    """The end of its files' names."""
    caption: str
    png: bytes
    pdf: bytes
    inches: float
    """The width that it was drawn for."""


class Section(NamedTuple):
    title: str
    items: Sequence[str | Note | Table | Picture]


class Chapter(NamedTuple):
    """The sections on one set of comparable runs."""

    name: str
    """The start of its files' names."""
    title: str
    sections: Sequence[Section]

    def stem(self, item: Table | Picture) -> str:
        return f"{self.name}-{item.name}"


class Report(NamedTuple):
    title: str
    summary: str
    notes: Sequence[Note]
    chapters: Sequence[Chapter]
