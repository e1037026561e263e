"""Final scores and generalisation gaps per game, alone and beside published ones."""

from collections.abc import Callable, Mapping

from jaxrl_apdac.families.procgen.report import published
from jaxrl_apdac.report.cohorts import Cohort
from jaxrl_apdac.report.content import Cell, Note, Section, Spread, Table
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.report.scores import score_caption
from jaxrl_apdac.report.statistics import spread

SETS = ("test", "train")

type _Rows = dict[str, list[Spread | None]]


def score_sections(cohort: Cohort) -> list[Section]:
    notes = [
        Note(seed.where, "Left out: its final score lacks the train or the test levels.")
        for seed in cohort.seeds
        if seed.scores and not seed.scores.keys() >= set(SETS)
    ]
    if not any(method.finished(game, *SETS) for method in cohort.methods for game in cohort.games):
        note = Note("No seed is finished", "Final scores and aggregates will appear when one is.")
        return [Section("Final scores", [*notes, note])]
    test = _rows(cohort, lambda seed: seed.scores["test"])
    train = _rows(cohort, lambda seed: seed.scores["train"])
    gap = _rows(cohort, lambda seed: seed.scores["train"] - seed.scores["test"])
    bold = " The highest mean is bold, which is no claim of significance."
    bold = bold if len(cohort.methods) > 1 else ""
    tables = [
        _table(cohort, "test-scores", "Final test return", _mark_best(test), bold),
        _table(cohort, "train-scores", "Final train return", _mark_best(train), bold),
        _table(cohort, "generalisation-gap", "Generalisation gap, train minus test return", gap),
    ]
    return [Section("Final scores", [*notes, *tables]), _beside_published(cohort, test, gap)]


def _beside_published(cohort: Cohort, test: _Rows, gap: _Rows) -> Section:
    warning = published.mismatch(cohort)
    ppo_train, ppo_test = (published.SCORES[f"logs/ppo/{name}"] for name in ("train", "test"))
    ppo_gap = {
        game: Spread(round(ppo_train[game].mean - s.mean, 2)) for game, s in ppo_test.items()
    }

    def table(
        name: str, title: str, rows: _Rows, beside: Mapping[str, Mapping[str, Spread]]
    ) -> Table:
        cited = [f"{k} {text}" for k, text in published.SOURCES.items() if k in "".join(beside)]
        sources = f"Columns with a source are published: {'; '.join(cited)}."
        remark = " ".join(filter(None, [sources, published.PIXELS, warning]))
        return _table(cohort, name, title, rows, f" {remark}", beside, {"Note": remark})

    gaps = {"PPO [3] gap": ppo_gap, "PPO [3] train": ppo_train, "PPO [3] test": ppo_test}
    return Section(
        "Published scores",
        [
            *([Note("Not comparable", warning)] if warning else []),
            table("published-test", "Final test return", test, published.TEST_COLUMNS),
            table("published-gap", "Generalisation gap", gap, gaps),
            *published.DETAILS,
        ],
    )


def _rows(cohort: Cohort, score: Callable[[Seed], float]) -> _Rows:
    return {
        game: [spread([score(seed) for seed in m.finished(game, *SETS)]) for m in cohort.methods]
        for game in cohort.games
    }


def _mark_best(rows: _Rows) -> _Rows:
    def mark(row: list[Spread | None]) -> list[Spread | None]:
        means = [cell.mean for cell in row if cell]
        return [c and c._replace(best=len(means) > 1 and c.mean == max(means)) for c in row]

    return {game: mark(row) for game, row in rows.items()}


def _table(
    cohort: Cohort,
    name: str,
    title: str,
    rows: _Rows,
    remark: str = "",
    beside: Mapping[str, Mapping[str, Spread]] | None = None,
    context: Mapping[str, str] | None = None,
) -> Table:
    beside = beside or {}
    cells: list[list[Cell]] = [
        [game, *row, *(column.get(game) for column in beside.values())]
        for game, row in rows.items()
    ]
    return Table(
        name=name,
        caption=score_caption(cohort, title, rows.values(), "episodes per seed") + remark,
        header=["Game", *(method.label for method in cohort.methods), *beside],
        rows=cells,
        digits=1 if name == "published-test" else 2,
        context=context or {},
    )
