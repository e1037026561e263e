"""`apdac` and `april`: the training commands, whose flags are the settings of their families."""

import argparse
import atexit
import gc
from collections.abc import Sequence

from jaxrl_apdac.base.checks import choose
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.cli.flags import Parser, read_flags
from jaxrl_apdac.cli.help import Scope, help_text
from jaxrl_apdac.families.registry import (
    COMMANDS,
    build_experiment,
    find_family,
    find_method,
    flags_of,
    resolve,
    users_environment,
)


def run(command: str, argv: Sequence[str]) -> int:
    choice = _read_choice(argv)
    method = find_method(choice.algo)
    if choice.help:
        print(help_text(command, _scopes(command, choice, method)))
        # Python's last garbage collection walks all of JAX's objects, a fifth of the whole wait.
        atexit.register(gc.freeze)
        return 0
    given = read_flags(argv, flags_of(command, *[method] if isinstance(method, Method) else []))
    env, algo = given.pop("env", None), given.pop("algo", None)
    if env is None:
        raise InputError("--env is required. --help lists the environments.")
    settings = resolve(command, env, str(algo or ""), given, resuming=True)

    from jaxrl_apdac.launch.training import train_as_command  # too slow an import for --help

    return train_as_command(settings, build_experiment, [command, *argv])


def _read_choice(argv: Sequence[str]) -> argparse.Namespace:
    """Read the flags that decide which other flags there are."""
    parser = Parser()
    parser.add_argument("-h", "--help", action="store_true")
    for name in ("--env", "--algo", "--preset"):
        parser.add_argument(name, type=lambda word: None if word == "None" else word)
    return parser.parse_known_args(argv)[0]


def _scopes(command: str, choice: argparse.Namespace, method: str | Method | None) -> list[Scope]:
    """What `--help` shows. Each of `--env`, `--algo` and `--preset` narrows it down."""
    examples = {family: family.examples for family in COMMANDS[command] if family.examples}
    if choice.env:
        family, environment = find_family(users_environment(choice.env), command)
        examples = {family: [environment]}
    scopes, refusals = [], []
    for family, environments in examples.items():
        try:
            usual = family.method(method)
            presets = [choose("preset", choice.preset, family.presets)] if choice.preset else []
        except InputError as error:
            refusals.append(error)
            continue
        others = [] if method else [x for x in family.methods.values() if x is not usual]
        scopes.append(Scope(family, environments, [usual, *others], presets or [*family.presets]))
    if not scopes:
        raise refusals[0]
    return scopes
