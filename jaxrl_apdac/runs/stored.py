"""Finding seeds' folders, what each holds, and what a command may therefore do with it."""

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jaxrl_apdac.base.checks import flag
from jaxrl_apdac.base.config import Values
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.networks.descriptions import Description, same_networks
from jaxrl_apdac.runs import records
from jaxrl_apdac.runs.checkpoints import Checkpoints
from jaxrl_apdac.runs.migrate import without_later_settings
from jaxrl_apdac.runs.policy_file import read_header
from jaxrl_apdac.runs.records import RUN, PolicyHeader, RunRecord, Scores, SettingValues


@dataclass(frozen=True)
class SeedContents:
    """Reading one is quick, and changes nothing. A step of 0 means that there is no such file."""

    path: Path
    run: RunRecord | None
    scores: Scores | None
    policy: PolicyHeader | None
    """The header, if the file is whole."""
    checkpoint: int
    """The step of the newest."""

    @staticmethod
    def read(path: Path) -> "SeedContents":
        run = records.read_run(path) if (path / records.RUN).exists() else None
        checkpoint = max(Checkpoints(path / records.CHECKPOINTS).steps(), default=0)
        return SeedContents(path, run, records.read_scores(path), _whole_policy(path), checkpoint)

    @property
    def scored_step(self) -> int:
        return self.scores["step"] if self.scores else 0

    @property
    def policy_step(self) -> int:
        return self.policy["step"] if self.policy else 0

    @property
    def can_mend_policy(self) -> bool:
        """The policy is not the newest checkpoint's, and that is no older than the score."""
        return self.checkpoint >= max(self.scored_step, 1) and self.checkpoint != self.policy_step

    def is_finished(self, budget: int) -> bool:
        """Then it is never trained, whatever else its folder holds or lacks."""
        return self.scored_step >= budget

    def step(self, budget: int) -> int:
        """Where the seed stands for a command with this budget."""
        return self.scored_step if self.is_finished(budget) else self.checkpoint or self.policy_step

    def is_scored(self, budget: int, episodes: int) -> bool:
        sets = self.scores["returns"].values() if self.scores else ()
        return self.is_finished(budget) and all(len(returns) >= episodes for returns in sets)

    def check(self, seed: int, given: RunRecord) -> None:
        """Refuse a command that would destroy or relabel anything here. `given` is its run."""
        for record in filter(None, (self.run, self.policy)):
            if record["seed"] != seed:
                raise InputError(
                    f"{self.path} holds seed {record['seed']}, and a copy is no new seed. Move it "
                    f"away to train seed {seed} there."
                )
        has_weights = bool(self.checkpoint) or (self.path / records.POLICY).exists()
        if (has_weights or self.scores) and not (self.run or self.policy):
            raise InputError(
                f"{self.path} has no {records.RUN} and no whole policy, so nothing tells how it "
                f"was trained. Restore {records.RUN} from a copy, or move that folder away."
            )
        budget, evaluation = given["steps"], given["evaluation"]
        if (has_weights or self.scores) and not self.checkpoint and self.step(budget) < budget:
            reached = max(self.scored_step, self.policy_step)
            lower = f", lower --steps to {reached:,}" if reached else ""
            raise InputError(
                f"{self.path} cannot be trained further, because its checkpoints are gone. "
                f"Restore them from a copy{lower}, or start another run with --name."
            )
        if self.scores and self.is_finished(budget):
            sets = self.scores["returns"]
            # A later release may give a task more sets, so a score is held only to its own run's.
            run = self.run if self.run and self.run["steps"] == self.scored_step else None
            own = run["evaluation"].get("sets", ()) if run else ()
            for name in {*own, *evaluation.get("levels", ())} - sets.keys():
                raise InputError(f"{self.path / records.SCORES} is damaged: it lacks {name}")
            playable = self.checkpoint if self.can_mend_policy else self.policy_step
            if not self.is_scored(budget, evaluation["episodes"]) and playable != self.scored_step:
                raise InputError(
                    f"{self.path} no longer has the weights behind its score at step "
                    f"{self.scored_step:,}, so no episodes can be added. Lower --eval-episodes to "
                    f"{min(map(len, sets.values()))}, or raise --steps."
                )


def stored_seeds(folder: Path, seeds: Sequence[int]) -> dict[int, SeedContents]:
    present = {path.name for path in seeds_of(folder)}
    paths = {seed: records.seed_path(folder, seed) for seed in seeds}
    return {
        seed: SeedContents.read(path)
        if path.name in present
        else SeedContents(path, None, None, None, 0)
        for seed, path in paths.items()
    }


def check_network(folder: Path, run: RunRecord) -> None:
    """Refuse a network whose code has changed. The settings alone would not show that."""
    for path, record in _records(folder):
        if not same_networks(network_of(record), network_of(run)):
            raise InputError(
                f"{path} was trained with another network than the one that is built now. Go back "
                "to that network to resume, or start another run with --name."
            )


def network_of(record: Mapping[str, object]) -> Description:
    """What a record says of its network. The count tells of older runs with no fingerprint."""
    return {key: record[key] for key in ("network", "parameters") if key in record}


def check_settings(folder: Path, given: SettingValues, defaults: Values) -> SettingValues:
    """Refuse to put seeds that learn differently into one run. Return the settings to record."""
    for path, record in _records(folder):
        saved = record["settings"]
        given = without_later_settings(given, saved, defaults)
        changes = [
            f"{flag(name)} was {saved.get(name)}, now {given.get(name)}"
            for name in saved | given
            if saved.get(name) != given.get(name)
        ]
        if changes:
            raise InputError(
                f"{path} was trained with other settings: {'; '.join(changes)}. "
                "Repeat them to resume, or start another run with --name."
            )
    return given


def check_code(
    folder: Path, code: dict[str, str], *, accepted: bool
) -> tuple[dict[str, str], list[str]]:
    """Refuse a user's code that has changed, unless the change is or was `accepted`.

    Return the run's `code`, which stays the one that it began with, and its `same_code`.
    """
    runs = [run for run in _runs(folder) if "code" in run]
    if not runs:
        return code, []
    first, same = runs[0]["code"], {x for run in runs for x in run.get("same_code", ())}
    changed = [
        part
        for part in code | first
        if code.get(part) != first.get(part) and code.get(part, part) not in same
    ]
    if changed and not accepted:
        raise InputError(
            f"the code of your {' and '.join(changed)} has changed since {folder} was trained. "
            "Start another run with --name, or go back to the old code. If the change makes no "
            "difference to this run, add --same-code once."
        )
    return first, sorted(same | {code.get(part, part) for part in changed})


def furthest_run(folder: Path) -> RunRecord | None:
    """The record of the seed with the largest budget. A lost one is made up from its policy."""
    runs = _runs(folder) or [
        RunRecord(
            study=x["study"],
            settings=x["settings"],
            steps=x["step"],
            evaluation={},
            network=x["network"],
        )
        for x in filter(None, map(_whole_policy, seeds_of(folder)))
    ]
    return max(runs, key=lambda run: run["steps"], default=None)


def _runs(folder: Path) -> list[RunRecord]:
    return [records.read_run(path) for path in seeds_of(folder) if (path / records.RUN).exists()]


def _records(folder: Path) -> Iterator[tuple[Path, RunRecord | PolicyHeader]]:
    """What tells how each seed of a run was trained."""
    for path in seeds_of(folder):
        record = records.read_run(path) if (path / records.RUN).exists() else _whole_policy(path)
        if record is not None:
            yield path, record


def _whole_policy(seed: Path) -> PolicyHeader | None:
    with suppress(InputError):
        return read_header(seed / records.POLICY)
    return None


class Found(NamedTuple):
    seeds: list[Path]
    """The folders that are named like a seed's, with or without a `run.json`."""
    skipped: dict[Path, str]
    """The links and folders that were not entered, each with the reason."""


def seeds_of(run: Path) -> list[Path]:
    """Return the seed folders of one run, ordered by number."""
    return sorted(filter(_is_seed, run.glob("seed-*/")), key=_order)


def search(root: Path) -> Found:
    """Find the seed folders at or below `root`, ordered by run and then by number.

    Links are followed last, so a folder that can be reached in two ways keeps its real name.
    """
    if (root / RUN).is_file():
        return Found([root], {})
    found, seen, top = Found([], {}), dict[str, Path](), root.resolve()
    queue = deque([root])
    while queue:
        folder = queue.popleft()
        if (first := seen.setdefault(real := os.path.realpath(folder), folder)) != folder:
            found.skipped[folder] = f"it is the same folder as {first.relative_to(root)}"
            continue
        if Path(real) in top.parents:
            found.skipped[folder] = "it links to a folder that holds this one"
            continue
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except NotADirectoryError:  # a link to a file
            continue
        except OSError as error:
            found.skipped[folder] = f"it cannot be opened: {error.strerror}"
            continue
        if _is_seed(folder):
            found.seeds.append(folder)
            if (folder / RUN).exists():
                continue
        queue.extend(Path(entry) for entry in entries if entry.is_symlink())
        queue.extendleft(Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False))
    found.seeds.sort(key=_order)
    return found


def _is_seed(path: Path) -> bool:
    return bool(re.fullmatch(r"seed-\d+", path.name))


def _order(seed: Path) -> tuple[Path, int]:
    return seed.parent, int(seed.name.removeprefix("seed-"))
