"""`report`: the figures and tables for a folder of runs."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxrl_apdac.cli.flags import parse
from jaxrl_apdac.launch.messages import command_line
from jaxrl_apdac.report.cohorts import Options

_NOTES_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class _Flags(Options):
    """Write FOLDER/report/index.html, with figures as PDF and PNG and tables as CSV and LaTeX."""

    folder: Path
    """Holds the runs: the root of them all, one game, one run or one seed."""


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "report", argv)
    from jaxrl_apdac.report.build import build  # Matplotlib is too slow an import for --help
    from jaxrl_apdac.report.page import write

    report, wanted = build(flags.folder, flags), flags.folder / "report"
    page = write(report, wanted)
    notes = [*report.notes, *(note for chapter in report.chapters for note in chapter.notes)]
    for note in notes[:_NOTES_SHOWN]:
        print(f"note: {note.where}: {note.text}", file=sys.stderr)
    if len(notes) > _NOTES_SHOWN:
        print(f"note: the page has {len(notes) - _NOTES_SHOWN} more", file=sys.stderr)
    if any("--import-code" in note.text for note in notes):
        command = command_line("report", *argv, "--import-code")
        print(
            f"note: if you trust the code that these runs name, run:\n  {command}", file=sys.stderr
        )
    if page.parent != wanted:
        print(
            f"note: {wanted} is left as it is, to keep files that you wrote or edited",
            file=sys.stderr,
        )
    print(f"{report.summary}\nWrote {page}")
    return 0
