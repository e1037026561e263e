"""The report as one HTML page that needs no other file."""

import base64
import itertools
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

from jaxrl_apdac.report import tables
from jaxrl_apdac.report.content import Chapter, Note, Picture, Report, Table
from jaxrl_apdac.report.grouping import group

_PIXELS_PER_INCH = 140


def to_html(report: Report) -> str:
    figure_numbers, table_numbers = itertools.count(1), itertools.count(1)
    chapters = [_chapter(chapter, figure_numbers, table_numbers) for chapter in report.chapters]
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{escape(report.title)}</title>
<style>{files("jaxrl_apdac.report").joinpath("page.css").read_text("utf-8")}</style>
</head>
<body>
<header><h1>{escape(report.title)}</h1><p>{escape(report.summary)}</p></header>
<nav>{"".join(map(_table_of_contents, report.chapters))}</nav>
<main>
{_notes(report.notes)}
{"".join(chapters)}
</main>
</body>
</html>
"""


def _table_of_contents(chapter: Chapter) -> str:
    links = "".join(
        f'<a href="#{chapter.name}-{place}">{escape(section.title)}</a>'
        for place, section in enumerate(chapter.sections, 1)
    )
    return f"<p><strong>{escape(chapter.title)}</strong>{links}</p>"


def _notes(notes: Sequence[Note]) -> str:
    if not notes:
        return ""
    merged = [
        Note(", ".join(note.where for note in same), same[0].text)
        for same in group(notes, lambda note: note.text)
    ]
    items = "".join(f"<li>{_note(note)}</li>\n" for note in merged)
    return f"<aside><h2>Read this first</h2><ul>\n{items}</ul></aside>"


def _note(note: Note) -> str:
    return f"<strong>{escape(note.where)}:</strong> {escape(note.text)}"


def _chapter(chapter: Chapter, figure_numbers: Iterator[int], table_numbers: Iterator[int]) -> str:
    parts = [f"<section><h2>{escape(chapter.title)}</h2>"]
    for place, section in enumerate(chapter.sections, 1):
        parts.append(f'<h3 id="{chapter.name}-{place}">{escape(section.title)}</h3>')
        for item in section.items:
            match item:
                case Picture():
                    parts.append(_picture(item, chapter.stem(item), next(figure_numbers)))
                case Table():
                    parts.append(_table(item, chapter.stem(item), next(table_numbers)))
                case Note():
                    parts.append(f'<p class="note">{_note(item)}</p>')
                case str():
                    parts.append(f"<p>{escape(item)}</p>")
    return "\n".join([*parts, "</section>\n"])


def _picture(picture: Picture, stem: str, number: int) -> str:
    caption = escape(picture.caption)
    return (
        f'<figure><img alt="{caption}" width="{round(picture.inches * _PIXELS_PER_INCH)}" '
        f'src="data:image/png;base64,{base64.b64encode(picture.png).decode()}">'
        f"<figcaption><strong>Figure {number}.</strong> {caption} "
        f'<a href="figures/{stem}.pdf">PDF</a> <a href="figures/{stem}.png">PNG</a>'
        "</figcaption></figure>"
    )


def _table(table: Table, stem: str, number: int) -> str:
    caption = (
        f"<strong>Table {number}.</strong> {escape(table.caption)} "
        f'<a href="tables/{stem}.csv">CSV</a> <a href="tables/{stem}.tex">LaTeX</a>'
    )
    body = f'<div class="scroll">{tables.to_html(table)}</div>'
    if table.folded:
        return f"<details><summary>{caption}</summary>{body}</details>"
    return f"<figure><figcaption>{caption}</figcaption>{body}</figure>"
