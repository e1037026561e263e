"""Writing a table as HTML, LaTeX or CSV."""

import csv
import html
import io
import re
from collections.abc import Sequence
from dataclasses import replace

from jaxrl_apdac.report.content import Cell, Interval, Spread, Table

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
    for row in table.rows:
        values = [
            getattr(cell, part, None) if part else cell
            for cell, names in zip(row, parts, strict=True)
            for part in names
        ]
        rows.append([*values, *table.context.values()])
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
