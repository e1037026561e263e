"""What a family of environments gives the report, and the runs that the report gives it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.method import Method, Style
from jaxrl_apdac.report.content import Section
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.runs.records import SettingValues

_UNSTYLED = Style("black", "o")


@dataclass(frozen=True, kw_only=True)
class Options:
    games: tuple[str, ...] = ()
    """Report only these games. By default, all that are found."""
    names: tuple[str, ...] = ()
    """Report only the runs with these folder names. By default, all that are found."""
    smoothing: float = 0.04
    """Width of the curves' trailing mean, as a share of a run's budget; 0 turns it off."""
    resamples: int = 5000
    """Bootstrap resamples behind each confidence interval."""
    import_code: bool = False
    """Draw attention maps for your own networks and tasks too. That runs the files they are in."""

    def check(self) -> None:
        if not 0 <= self.smoothing <= 1:
            raise InputError(f"--smoothing must be between 0 and 1, got {self.smoothing}")
        if not 100 <= self.resamples <= 1_000_000:
            raise InputError(f"--resamples must be between 100 and 1000000, got {self.resamples}")


@dataclass(kw_only=True, eq=False)
class Series:
    """Runs of one name, one budget and matching settings: one line in every figure."""

    label: str
    seeds: dict[str, list[Seed]]
    """By game. Only seeds in one of these lists are ever averaged as repeats."""
    style: Style = _UNSTYLED

    @property
    def all_seeds(self) -> list[Seed]:
        return [seed for seeds in self.seeds.values() for seed in seeds]

    @property
    def first(self) -> Seed:
        """A seed that stands for all in name, algorithm, preset and budget."""
        return self.all_seeds[0]

    def finished(self, game: str, *sets: str) -> list[Seed]:
        """The seeds with a final score on each of the evaluation sets."""
        seeds = self.seeds.get(game, [])
        return [seed for seed in seeds if seed.scores and seed.scores.keys() >= set(sets)]


class Cohort(NamedTuple):
    """Methods that trained on the same task, and so can be compared."""

    title: str
    methods: list[Series]

    @property
    def games(self) -> list[str]:
        return sorted({game for method in self.methods for game in method.seeds})

    @property
    def seeds(self) -> list[Seed]:
        return [seed for method in self.methods for seed in method.all_seeds]

    @property
    def budgets(self) -> list[int]:
        return sorted(method.first.budget for method in self.methods)

    def only(self, games: Collection[str]) -> "Cohort":
        """The same methods, as far as they were run on these games."""
        methods = [
            replace(method, seeds={g: seeds for g, seeds in method.seeds.items() if g in games})
            for method in self.methods
        ]
        return Cohort(self.title, [method for method in methods if method.seeds])


class FamilyReport(NamedTuple):
    conditions: Sequence[str]
    """The settings that define the task. Runs that differ in one are never compared."""
    describe: Callable[[SettingValues], str]
    """Names the study and those conditions, given a run's settings."""
    methods: Mapping[str, Method]
    """The built-in methods, in the order to show them."""
    sections: Callable[[Cohort, Options], list[Section]]
    adapted: Callable[[Seed], Collection[str]]
    """The settings that a seed has from its game. No others may differ between a method's games."""
    relabel: Callable[[list[Seed]], list[Seed]] = lambda seeds: seeds
    """Gives seeds the `env` and `name` to group by, where a panel is more than a game."""
    needs: Sequence[str] = ()
    """The settings that every run must have."""
