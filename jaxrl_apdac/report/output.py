"""Writing a report's page, figures and tables to a folder."""

import re
from pathlib import Path

from jaxrl_apdac.report import page, tables
from jaxrl_apdac.report.content import Picture, Report, Table
from jaxrl_apdac.runs.records import write_atomically

_PAGE, _MANIFEST = "index.html", ".written"
_GENERATED_FILE = re.compile(r"(figures|tables)/[\w-]+\.(pdf|png|csv|tex)")


def write(report: Report, folder: Path) -> Path:
    """Write the report, delete what is left of the one before, and return the page's path."""
    files = _files(report)
    for kind in ("figures", "tables"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    manifest = folder / _MANIFEST
    earlier = manifest.read_text("utf-8", "replace").splitlines() if manifest.exists() else []
    stale = [name for name in earlier if name not in files and _GENERATED_FILE.fullmatch(name)]
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    # The files are listed first, so that the next report can clear up after an interrupted one.
    write_atomically(manifest, "".join(f"{name}\n" for name in files).encode())
    for name, data in files.items():
        write_atomically(folder / name, data)
    return folder / _PAGE


def _files(report: Report) -> dict[str, bytes]:
    files = {}
    for chapter in report.chapters:
        for item in (item for section in chapter.sections for item in section.items):
            if isinstance(item, Picture):
                files[f"figures/{chapter.stem(item)}.pdf"] = item.pdf
                files[f"figures/{chapter.stem(item)}.png"] = item.png
            elif isinstance(item, Table):
                stem = chapter.stem(item)
                files[f"tables/{stem}.csv"] = _encode(tables.to_csv(item))
                files[f"tables/{stem}.tex"] = _encode(tables.to_latex(item, stem))
    return files | {_PAGE: _encode(page.to_html(report))}


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")
