"""Reading a command line into settings, the same way for every command."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Any, NoReturn

from jaxrl_apdac.base.checks import choose, flag
from jaxrl_apdac.base.config import Setting, read_word, settings_of
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.cli.help import dataclass_help


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(add_help=False, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def parse[Flags](flags: type[Flags], command: str, argv: Sequence[str]) -> Flags:
    """Read a dataclass, whose docstrings are the help. A field without a default has no flag."""
    if {"-h", "--help"} & set(argv):
        print(dataclass_help(command, flags))
        raise SystemExit(0)
    settings, parser = settings_of(flags), Parser(argument_default=argparse.SUPPRESS)
    lists = [field for field in fields(flags) if field.name not in settings]  # type: ignore[arg-type]
    for field in lists:
        count = 1 if "value" in field.metadata else "*"
        parser.add_argument(*_spellings(field.name), dest=field.name, nargs=count, action="extend")
    return flags(**read_flags(argv, settings, parser, [flag(field.name) for field in lists]))


def read_flags(
    argv: Sequence[str],
    settings: Mapping[str, Setting],
    parser: Parser | None = None,
    lists: Sequence[str] = (),
) -> dict[str, Any]:
    """A yes-or-no setting is written `--name`, `--no-name`, `--name True` or `--name False`.

    A `parser` that is given already knows the flags in `lists`, which take several words.
    """
    has_argument = any(setting.default is MISSING for setting in settings.values())
    parser = parser or Parser(argument_default=argparse.SUPPRESS)
    for name, setting in settings.items():
        if setting.default is MISSING:
            parser.add_argument(name, metavar=name.upper())
        elif setting.kind is not bool:
            parser.add_argument(*_spellings(name), dest=name)
        else:
            # Where the command takes an argument, that must not be read as this flag's value.
            how: Any = {"action": "store_const"} if has_argument else {"nargs": "?"}
            parser.add_argument(*_spellings(name), dest=name, const="True", **how)
            negated = _spellings(f"no_{name}")
            parser.add_argument(*negated, dest=name, action="store_const", const="False")
    words, unknown = parser.parse_known_args(argv)
    if unknown:
        choose("flag", unknown[0].partition("=")[0], [*map(flag, settings), *lists])
        raise InputError(f"cannot read {unknown[0]!r}. Flags are written as in --num-envs 64.")
    return {
        name: read_word(settings[name], word) if name in settings else tuple(word)
        for name, word in vars(words).items()
    }


def _spellings(name: str) -> set[str]:
    return {flag(name), f"--{name}"}
