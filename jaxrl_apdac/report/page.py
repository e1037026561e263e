"""Writing a report: one HTML page that needs no other file, and its figures and tables."""

import base64
import csv
import hashlib
import html
import io
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from html import escape
from importlib.resources import files
from pathlib import Path

from jaxrl_apdac.report.content import (
    Cell,
    Chapter,
    Interval,
    Item,
    Note,
    Picture,
    Report,
    Spread,
    Table,
)
from jaxrl_apdac.report.grouping import group
from jaxrl_apdac.runs.records import write_atomically

_PAGE, _MANIFEST = "index.html", ".written"
_ENTRY = re.compile(r"(?m)^(index\.html|(?:figures|tables)/[\w-]+\.\w{3})(?: (\w+))?$")
_NO_ICON = '<link rel="icon" href="data:,">'
_PIXELS_PER_INCH = 140
_NOTES_SHOWN = 4
_ROWS_PER_PAGE = 40
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*`"}  # LaTeX would read options or ligatures
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
        "\n": " ",
    }
)


def write(report: Report, wanted: Path) -> Path:
    """Replace the earlier report, and return the page's path.

    No file is changed that a report did not write, or that was edited since. If one is in the way,
    the report goes to the first folder of `NAME-2`, `NAME-3` and so on that has none.
    """
    contents = _contents(report)
    others = (wanted.with_name(f"{wanted.name}-{number}") for number in itertools.count(2))
    folder = next(x for x in itertools.chain([wanted], others) if not _is_taken(x, contents))
    for kind in ("figures", "tables"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    earlier, entries = _written(folder), [f"{x} {_digest(data)}\n" for x, data in contents.items()]
    # Both reports are listed first, so that the next one can clear up after an interruption.
    write_atomically(folder / _MANIFEST, "".join([*earlier.values(), *entries]).encode())
    for name, data in contents.items():
        write_atomically(folder / name, data)
    for name in earlier.keys() - contents.keys():
        (folder / name).unlink()
    write_atomically(folder / _MANIFEST, "".join(entries).encode())
    return folder / _PAGE


def _is_taken(folder: Path, names: Iterable[str]) -> bool:
    folders = (folder, folder / "figures", folder / "tables")
    if any(os.path.lexists(path) and not path.is_dir() for path in folders):
        return True
    ours = {*_written(folder), *([_MANIFEST] if _entries(folder) else [])}
    return any(os.path.lexists(folder / name) for name in {_MANIFEST, *names} - ours)


def _entries(folder: Path) -> list[tuple[str, str]]:
    manifest = folder / _MANIFEST
    return _ENTRY.findall(manifest.read_text("utf-8", "replace")) if manifest.is_file() else []


def _written(folder: Path) -> dict[str, str]:
    """The files that are still as a report wrote them, each with its line for the manifest."""
    found = {}
    for name, digest in _entries(folder):
        if (path := folder / name).is_file() and not path.is_symlink():
            data = path.read_bytes()
            # Earlier releases listed no digests, and wrote the files just after their list.
            prompt = path.stat().st_mtime < (folder / _MANIFEST).stat().st_mtime + 60
            unedited = prompt and (name != _PAGE or _NO_ICON.encode() in data)
            if digest == _digest(data) if digest else unedited:
                found[name] = f"{name} {_digest(data)}\n"
    return found


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _contents(report: Report) -> Mapping[str, bytes]:
    contents = {}
    for chapter in report.chapters:
        for item in (item for section in chapter.sections for item in section.items):
            if isinstance(item, Picture):
                contents[f"figures/{chapter.stem(item)}.pdf"] = item.pdf
                contents[f"figures/{chapter.stem(item)}.png"] = item.png
            elif isinstance(item, Table):
                stem = chapter.stem(item)
                contents[f"tables/{stem}.csv"] = to_csv(item).encode(errors="replace")
                contents[f"tables/{stem}.tex"] = to_latex(item, stem).encode(errors="replace")
    return contents | {_PAGE: _page(report).encode(errors="replace")}


def _page(report: Report) -> str:
    links = "".join(f'<a href="#{x.name}">{escape(x.title)}</a>' for x in report.chapters)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
{_NO_ICON}
<title>{escape(report.title)}</title>
<style>{files(__package__).joinpath("page.css").read_text("utf-8")}</style>
</head>
<body>
<header><h1>{escape(report.title)}</h1><p>{escape(report.summary)}</p></header>
<nav>{links if len(report.chapters) > 1 else ""}</nav>
<main>
{_notes(report.notes)}
{"".join(map(_chapter, report.chapters))}
</main>
</body>
</html>
"""


def _notes(notes: Sequence[Note]) -> str:
    lines = []
    for same in group(notes, lambda note: note.text):
        where = escape("; ".join(note.where for note in same))
        if len(same) > 3:
            where = f'<abbr title="{where}">{escape(same[0].where)} and {len(same) - 1} more</abbr>'
        lines.append(f"<li><strong>{where}:</strong> {escape(same[0].text)}</li>\n")
    shown, rest = "".join(lines[:_NOTES_SHOWN]), lines[_NOTES_SHOWN:]
    more = f"<details><summary>{len(rest)} more</summary><ul>{''.join(rest)}</ul></details>"
    return f"<aside><ul>{shown}</ul>{more if rest else ''}</aside>" if lines else ""


def _chapter(chapter: Chapter) -> str:
    def html(items: Iterable[Item]) -> str:
        return "\n".join(_item(item, chapter) for item in items)

    answer, *details = chapter.sections
    words = html(item for item in answer.items if not isinstance(item, Picture))
    pictures = html(item for item in answer.items if isinstance(item, Picture))
    folded = "".join(
        f"<details><summary>{escape(title)}</summary>{html(items)}</details>\n"
        for title, items in details
    )
    return (
        f'<section id="{chapter.name}"><h2>{escape(chapter.title)}</h2>\n<div class="answer">'
        f"<div>{words}</div><div>{_notes(chapter.notes)}{pictures}</div></div>\n{folded}</section>"
    )


def _item(item: Item, chapter: Chapter) -> str:
    if isinstance(item, str | Note):
        return f"<p>{escape(item)}</p>" if isinstance(item, str) else ""
    stem, caption = chapter.stem(item), escape(item.caption)
    if isinstance(item, Picture):
        source = f"data:image/png;base64,{base64.b64encode(item.png).decode()}"
        body = (
            f'<img alt="{item.name}" width="{item.inches * _PIXELS_PER_INCH:.0f}" src="{source}">'
        )
        links = f'<a href="figures/{stem}.pdf">PDF</a> <a href="figures/{stem}.png">PNG</a>'
    else:
        body = to_html(item)
        links = f'<a href="tables/{stem}.csv">CSV</a> <a href="tables/{stem}.tex">LaTeX</a>'
    body = f'<div class="scroll">{body}</div>'
    return f"<figure>{body}<figcaption>{caption} {links}</figcaption></figure>"


def to_html(table: Table) -> str:
    """Leave out the columns that are empty, and write a table with one value as a line of text."""
    used = [i for i in range(len(table.header)) if any(row[i] is not None for row in table.rows)]
    rows = [[row[i] for i in used] for row in table.rows]
    table = replace(table, header=[table.header[i] for i in used], rows=rows)
    if len(rows) == 1 and sum(_numeric(table)) == 1:
        pairs = zip(table.header, _texts(table)[0], strict=True)
        line = "; ".join(f"{title}: {main} {rest}".strip() for title, (main, rest, _) in pairs)
        return f"<p>{html.escape(line)}</p>"
    kinds = ["number" if numeric else "text" for numeric in _numeric(table)]
    head = "".join(
        f'<th scope="col" class="{kind}">{html.escape(title)}</th>'
        for title, kind in zip(table.header, kinds, strict=True)
    )
    body = []
    for row in _texts(table):
        cells = (
            f'<td class="{kind}{" best" if best else ""}">{html.escape(main)}'
            f"{f' <small>{html.escape(rest)}</small>' if rest else ''}</td>"
            for (main, rest, best), kind in zip(row, kinds, strict=True)
        )
        body.append(f"<tr>{''.join(cells)}</tr>\n")
    return f"<table><thead><tr>{head}</tr></thead><tbody>\n{''.join(body)}</tbody></table>"


def to_latex(table: Table, label: str) -> str:
    """Return a LaTeX float that shrinks to fit the line, or a `longtable` for many rows."""
    columns = "".join("r" if numeric else "l" for numeric in _numeric(table))
    caption = rf"\caption{{{_latex(table.caption)}}}\label{{tab:{label}}}"
    head = [r"\toprule", " & ".join(map(_latex, table.header)) + r" \\", r"\midrule"]
    body = [" & ".join(_latex_cell(*cell) for cell in row) + r" \\" for row in _texts(table)]
    if len(body) > _ROWS_PER_PAGE:
        lines = [
            r"% Needs \usepackage{booktabs,longtable}",
            rf"{{\small\begin{{longtable}}{{{columns}}}",
            *(caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead", *body),
            r"\bottomrule",
            r"\end{longtable}}",
        ]
    else:
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}",
            r"\centering",
            caption + r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(*head, *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def to_csv(table: Table) -> str:
    """Return the table as CSV, with each number unrounded and in a separate column."""
    parts = [_csv_fields([row[i] for row in table.rows]) for i in range(len(table.header))]
    header = [
        f"{title} {part}" if part else title
        for title, names in zip(table.header, parts, strict=True)
        for part in names
    ]
    rows: list[list[object]] = [[*header, *table.context]]
    for index, row in enumerate(table.rows):
        values = [
            getattr(cell, part, None) if part else cell
            for cell, names in zip(row, parts, strict=True)
            for part in names
        ]
        context = [x if isinstance(x, str) else x[index] for x in table.context.values()]
        rows.append([*values, *context])
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue()


def _csv_fields(column: Sequence[Cell]) -> tuple[str, ...]:
    if any(isinstance(cell, Interval) for cell in column):
        return "value", "low", "high"
    return ("mean", "std", "seeds") if any(isinstance(cell, Spread) for cell in column) else ("",)


def _escape_formula(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def _numeric(table: Table) -> list[bool]:
    columns = range(len(table.header))
    return [not any(isinstance(row[i], str) for row in table.rows) for i in columns]


def _texts(table: Table) -> list[list[tuple[str, str, bool]]]:
    """Return each cell's main text, the text to set smaller, and whether the cell is bold."""
    counts = {c.seeds for row in table.rows for c in row if isinstance(c, Spread) and c.seeds}

    def number(value: float) -> str:
        return f"{value:z.{table.digits}f}".replace("-", "−")

    def text(cell: Cell) -> tuple[str, str, bool]:
        match cell:
            case Spread(mean, std, seeds, best):
                deviation = "" if std is None else f"± {number(std)}"
                count = f" ({seeds})" if seeds and len(counts) > 1 else ""
                return number(mean), (deviation + count).strip(), best
            case Interval(value, low, high):
                bounds = "" if low is None or high is None else f"[{number(low)}, {number(high)}]"
                return number(value), bounds, False
            case float():
                return number(cell), "", False
            case int():
                return f"{cell:,}", "", False
        return "–" if cell is None else cell, "", False

    return [[text(cell) for cell in row] for row in table.rows]


def _latex_cell(main: str, rest: str, best: bool) -> str:
    text = rf"\textbf{{{_latex(main)}}}" if best else _latex(main)
    return rf"{text} {{\footnotesize {_latex(rest)}}}" if rest else text


def _latex(text: str) -> str:
    return "-{}".join(part.translate(_LATEX) for part in re.split("-(?=-)", text))
