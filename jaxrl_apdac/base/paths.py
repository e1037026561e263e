"""The paths that users give, and the folder for what can be made again."""

import os
import re
from os import PathLike
from pathlib import Path

from jaxrl_apdac.base.interface import InputError


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxrl_apdac"


def parse_path(given: str | PathLike[str]) -> Path:
    """Expand any `~` in a path, and refuse one that cannot be on this machine."""
    path, text = Path(given), str(given)
    if re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:(/|$)", str(path)):
        raise InputError(f"{text!r} is a URL, but only paths on this machine can be used")
    try:
        return path.expanduser()
    except RuntimeError:
        raise InputError(f"{text!r} starts in the home of a user who is not known") from None
