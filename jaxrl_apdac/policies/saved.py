"""Saved policies, and what can be asked of them."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

from jaxrl_apdac.base.checks import choose, flag
from jaxrl_apdac.base.config import Config, Count, Range
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.networks.descriptions import same_networks
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs import records
from jaxrl_apdac.runs.policy_file import read_policy
from jaxrl_apdac.runs.records import PolicyHeader
from jaxrl_apdac.runs.stored import search
from jaxrl_apdac.training.evaluate import WAVE
from jaxrl_apdac.training.settings import EpisodeCount


@dataclass(frozen=True, kw_only=True)
class Request(Config):
    sets: tuple[str, ...] = ()
    """The sets to play, such as test or ext-8. Default: all of the run's."""
    episodes: EpisodeCount | None = None
    """How many episodes each seed plays on each set. Default: as many as in the final score."""
    start_level: Annotated[int, Range(0)] | None = None
    """On Procgen, play a range of levels from this one, in place of the sets."""
    num_levels: Annotated[int, Range(0)] | None = None
    """The length of that range. With 0 it holds all later levels. Default: 1."""
    difficulty: str | None = None
    """On Procgen, play easy, hard, or another mode that the game has. Default: the run's."""
    eval_seed: Annotated[int, Range(0)] | None = None
    """Seeds the draw of episodes, except on a control task. Default: that of the final score."""
    clips: Path | None = None
    """Clips for APRiL's video set, or an Atari run's own --videos if they left the cache."""
    video: bool = False
    """Also write GIFs of play beside what the policy attends to."""
    videos: Annotated[int, Range(1, WAVE)] = 2
    """How many of each set's episodes to film."""
    video_steps: Count = 400
    """The most steps to film of each."""

    def allow_only(self, run: str, *names: str) -> None:
        """Refuse the flags that only other kinds of run have."""
        for name in ("start_level", "num_levels", "difficulty", "eval_seed", "clips"):
            if name not in names and getattr(self, name) is not None:
                raise InputError(f"{flag(name)} does not apply to {run}")

    def chosen(self, known: Collection[str]) -> list[str]:
        return list(dict.fromkeys(choose("set", name, known) for name in self.sets or known))


class PolicyFile(NamedTuple):
    file: Path
    weights: Named
    header: PolicyHeader
    episodes: int
    """Per set in the run's final score."""


def read_saved(file: Path) -> PolicyFile:
    run = records.read_run(file.parent) if (file.parent / records.RUN).exists() else None
    episodes = run["evaluation"].get("episodes") if run else None
    return PolicyFile(file, *read_policy(file), episodes or 100)


def find_saved(path: Path) -> tuple[list[PolicyFile], dict[Path, str]]:
    """The policies of a run, a seed or a file, and the folders left out, each with the reason."""
    if (file := path if path.is_file() else path / records.POLICY).exists():
        return [read_saved(file)], {}
    seeds, skipped = search(path)
    seeds = [s for s in seeds if any((s / name).exists() for name in (records.RUN, records.POLICY))]
    if not seeds:
        raise InputError(f"there is no run at {path}: expected a folder such as runs/bigfish/apdac")
    if len(runs := sorted({seed.parent for seed in seeds})) > 1:
        raise InputError(f"{path} holds {len(runs)} runs. Name one, such as {runs[0]}.")
    notes = {folder: f"since {reason}" for folder, reason in skipped.items()}
    notes |= {
        s: "which has saved no policy yet" for s in seeds if not (s / records.POLICY).exists()
    }
    found = [read_saved(seed / records.POLICY) for seed in seeds if seed not in notes]
    if not found:
        raise InputError(f"no seed in {path} has saved a policy yet")
    first, *others = (saved.header for saved in found)
    if not all(
        (other["study"], other["settings"]) == (first["study"], first["settings"])
        and same_networks(other["network"], first["network"])
        for other in others
    ):
        raise InputError(f"the seeds in {path} have different settings. Name one seed's folder.")
    furthest: dict[int, PolicyFile] = {}
    for saved in sorted(found, key=lambda saved: -saved.header["step"]):
        if (kept := furthest.setdefault(saved.header["seed"], saved)) is not saved:
            notes[saved.file.parent] = f"which is the same seed as {kept.file.parent.name}"
    return [furthest[seed] for seed in sorted(furthest)], notes
