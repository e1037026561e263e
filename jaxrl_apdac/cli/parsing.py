"""Flags from dataclasses, the same way for every command."""

from collections.abc import Sequence

import tyro


def parse[T](flags: type[T], command: str, argv: Sequence[str]) -> T:
    """Read flat `--flags` into a dataclass, whose docstrings are the help."""
    return tyro.cli(
        flags,
        prog=f"jaxrl-apdac {command}",
        args=argv,
        config=(tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff),
    )
