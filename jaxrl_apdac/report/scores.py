"""Tables of final returns, for any family of environments."""

from collections.abc import Iterable, Sequence

from jaxrl_apdac.report.cohorts import Cohort
from jaxrl_apdac.report.content import Note, Spread
from jaxrl_apdac.report.statistics import spread
from jaxrl_apdac.report.words import span

UNFINISHED = Note("No seed is finished", "Final scores will appear when one is.")


def final_returns(
    cohort: Cohort, sets: Sequence[str]
) -> dict[tuple[str, str], list[Spread | None]]:
    """Return a cell per method, for each game and evaluation set that has a finished seed."""
    rows = {
        (game, name): [
            spread([seed.scores[name] for seed in method.finished(game, name)])
            for method in cohort.methods
        ]
        for game in cohort.games
        for name in sets
    }
    return {row: cells for row, cells in rows.items() if any(cells)}


def score_caption(
    cohort: Cohort, title: str, rows: Iterable[Sequence[Spread | None]], episodes: str
) -> str:
    """Write a table's caption. `episodes` labels the number of episodes behind a seed's score."""
    counts = {cell.seeds for row in rows for cell in row if cell and cell.seeds}
    seeds = f"Mean ± standard deviation over {span(counts)} seeds"
    seeds = "One seed" if counts == {1} else seeds + (" (in brackets)" if len(counts) > 1 else "")
    played = span(n for seed in cohort.seeds for n in seed.episodes.values())
    return f"{title} ({cohort.title}). {seeds}; {episodes}: {played}."
