import csv
import io
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl_apdac.report.content import Interval, Spread, Table
from jaxrl_apdac.report.page import to_csv, to_html, to_latex

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
names = st.text("<>&\"',=+-@;/b1 _%", min_size=1, max_size=10)


def table(*rows, header=("Name", "Score"), **fields):
    return Table(name="t", caption="50% done", header=header, rows=rows, **fields)


def read_csv(source):
    return list(csv.reader(io.StringIO(to_csv(source))))


@pytest.mark.parametrize(
    ("name", "latex"),
    [
        ("<b>x_1 & 50%", r"\textless{}b\textgreater{}x\_1 \& 50\%"),
        (r"\a{$#~^}", r"\textbackslash{}a\{\$\#\textasciitilde{}\textasciicircum{}\}"),
        ("[a]--b", "{[}a{]}-{}-b"),
    ],
)
def test_latex_keeps_names_as_text(name, latex):
    text = to_latex(table([name, Spread(-1.0, 0.5, 2, best=True)]), "t")
    assert latex + r" & \textbf{$-$1.00} {\footnotesize $\pm$ 0.50} \\" in text.splitlines()
    assert r"\caption{50\% done}" in text


def test_a_long_latex_table_can_break_across_pages():
    assert r"\begin{longtable}" in to_latex(table(*[["a", 1]] * 100), "t")


def test_csv_has_unrounded_numbers_in_columns_of_their_own():
    source = table(
        ["=1+1", Spread(-0.125, None, 1), Interval(0.5, 0.25, 0.75)],
        ["b", None, Interval(1.0)],
        header=["Name", "A", "P"],
        context={"Games": "maze, miner"},
    )
    assert read_csv(source) == [
        ["Name", "A mean", "A std", "A seeds", "P value", "P low", "P high", "Games"],
        ["'=1+1", "-0.125", "", "1", "0.5", "0.25", "0.75", "maze, miner"],
        ["b", "", "", "", "1.0", "", "", "maze, miner"],
    ]


def test_seed_counts_are_shown_only_when_uneven():
    assert "(3)" in to_html(table(["a", Spread(1, 1, 3)], ["b", Spread(1, 1, 2)]))
    assert "(3)" not in to_html(table(["a", Spread(1, 1, 3)], ["b", Spread(1, 1, 3)]))


@quick
@given(names)
def test_no_name_becomes_a_formula_in_csv(name):
    for [cell] in read_csv(table([name], header=[name])):
        assert cell in (name, f"'{name}")
        assert not cell.lstrip().startswith(tuple("=+-@"))


@quick
@given(names)
def test_no_name_becomes_markup_in_html(name):
    texts = []
    parser = HTMLParser()
    parser.handle_data = texts.append
    parser.feed(to_html(table([name], header=[name])))
    assert [text for text in texts if text != "\n"] == [name, name]
