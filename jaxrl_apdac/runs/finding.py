"""Finding the folders of seeds, including those behind symbolic links."""

import os
import re
from collections import deque
from pathlib import Path
from typing import NamedTuple

from jaxrl_apdac.runs.records import RUN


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
