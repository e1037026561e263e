"""Saved policies, and what can be asked of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from jaxrl_apdac.checks import check_range
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs import records
from jaxrl_apdac.runs.policy_file import read_policy
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.training.evaluate import WAVE


@dataclass(frozen=True, kw_only=True)
class Request:
    sets: tuple[str, ...] = ()
    """Such as test or ext-8. Default: all of the run's."""
    episodes: int | None = None
    """Per seed and set. Default: as many as in the run's final score."""
    start_level: int | None = None
    """Procgen: play a range of levels from this one, in place of the sets."""
    num_levels: int | None = None
    """Procgen: the length of that range; 0 is all later levels. Default: 1."""
    difficulty: str | None = None
    """Procgen: easy or hard. Default: the run's."""
    eval_seed: int | None = None
    """Procgen: fixes the draws of levels and actions. Default: that of the run's own score."""
    video: bool = False
    """Also write GIFs of play beside what the policy attends to."""
    videos: int = 2
    """How many of each set's episodes to film."""
    video_steps: int = 400
    """The most steps to film of each."""

    def __post_init__(self) -> None:
        check_range(self, "episodes video_steps", 1)
        check_range(self, "videos", 1, WAVE)
        check_range(self, "start_level num_levels eval_seed", 0)


class Saved(NamedTuple):
    folder: Path
    weights: Named
    header: Record
    """The policy's `study`, `seed`, `step`, `settings` and `network`."""
    episodes: int
    """Per set in the run's final score."""


class Player(Protocol):
    """Plays the policies of one run."""

    @property
    def sets(self) -> list[str]: ...

    def score(self, name: str, saved: Saved, episodes: int) -> list[Record]:
        """A row for each episode, with its `return`."""

    def film(self, name: str, saved: Saved) -> Iterator[tuple[str, bytes]]:
        """Names and contents of files that show the set's first episodes."""


def read_saved(file: Path) -> Saved:
    has_run = (file.parent / records.RUN).exists()
    episodes = records.read_run(file.parent)["evaluation"]["episodes"] if has_run else 100
    return Saved(file.parent, *read_policy(file), episodes)


def find_saved(path: Path) -> tuple[list[Saved], list[Path]]:
    """The policies of a run, a seed or a file, and the seeds that have none yet."""
    if path.is_file():
        return [read_saved(path)], []
    seeds = records.find_seeds(path, recursive=True)
    if not seeds:
        raise InputError(f"there is no run at {path}: expected a folder such as runs/bigfish/apdac")
    if len(runs := sorted({seed.parent for seed in seeds})) > 1:
        raise InputError(f"{path} holds {len(runs)} runs. Name one, such as {runs[0]}.")
    missing = [seed for seed in seeds if not (seed / records.POLICY).exists()]
    if missing == seeds:
        raise InputError(f"no seed in {path} has saved a policy yet")
    found = [read_saved(seed / records.POLICY) for seed in seeds if seed not in missing]
    if any(saved.header["settings"] != found[0].header["settings"] for saved in found):
        raise InputError(f"the seeds in {path} have different settings. Name one seed's folder.")
    return found, missing
