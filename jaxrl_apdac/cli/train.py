"""`apdac` and `april`: the training commands, whose flags are the settings of their families."""

import argparse
from collections.abc import Mapping, Sequence
from typing import NoReturn

from jaxrl_apdac.checks import choose, flag
from jaxrl_apdac.config import Setting, Value
from jaxrl_apdac.conversion import read_word
from jaxrl_apdac.families.registry import COMMANDS, build_experiment, flags_of, resolve
from jaxrl_apdac.interface import InputError

__all__ = ["COMMANDS", "run"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def run(command: str, argv: Sequence[str]) -> int:
    given = _read_flags(argv, flags_of(command))
    env, algo = given.pop("env", None), given.pop("algo", None)
    if env is None:
        raise InputError("--env is required. --help lists the environments.")
    settings = resolve(command, env, str(algo or ""), given)

    from jaxrl_apdac.console.training import train_as_command  # too slow an import for --help

    return train_as_command(settings, build_experiment, [command, *argv])


def _read_flags(argv: Sequence[str], settings: Mapping[str, Setting]) -> dict[str, Value]:
    """A yes-or-no setting is written `--name`, `--no-name`, `--name True` or `--name False`."""
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name, setting in settings.items():
        if setting.kind is bool:
            parser.add_argument(*_spellings(name), dest=name, nargs="?", const="True")
            parser.add_argument(
                *_spellings(f"no_{name}"), dest=name, action="store_const", const="False"
            )
        else:
            parser.add_argument(*_spellings(name), dest=name)
    words, unknown = parser.parse_known_args(argv)
    if unknown:
        choose("flag", unknown[0].partition("=")[0], map(flag, settings))
        raise InputError(f"cannot read {unknown[0]!r}. Flags are written as in --num-envs 64.")
    return {name: read_word(settings[name], word) for name, word in vars(words).items()}


def _spellings(name: str) -> set[str]:
    return {flag(name), f"--{name}"}
