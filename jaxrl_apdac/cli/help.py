"""The `--help` of every command, from the docstrings and defaults of its flags."""

import ast
import inspect
import itertools
import shutil
import textwrap
import typing
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, fields
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_apdac.base.checks import flag
from jaxrl_apdac.base.config import Setting, Value, settings_of
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.base.words import literal, short
from jaxrl_apdac.families.family import Family

_INTRODUCTION = (
    "Train a method, or resume a stopped run by repeating its command. Add --env, --algo or "
    "--preset to --help to see only the flags and defaults of that choice."
)
_PLACEHOLDERS = {int: "N", float: "X", str: "TEXT", Path: "PATH"}
_INDENT = " " * 28
_MOST_EXCEPTIONS = 3  # beyond these, listing each game's default would bury the text


class Scope(NamedTuple):
    """The part of a family whose defaults are shown. The first of each kind is the usual one."""

    family: Family[Any]
    environments: Sequence[Any]
    methods: Sequence[Method]
    presets: Sequence[str]


def help_text(command: str, scopes: Sequence[Scope]) -> str:
    """A flag that several families have is listed once, and the others under their family."""
    groups: dict[str, list[str]] = defaultdict(list)
    groups["What to train"] = list(_choices(scopes))
    found = [dict(_settings(scope)) for scope in scopes]
    for scope, settings in zip(scopes, found, strict=True):
        for name, (setting, config) in settings.items():
            is_shared = all(name in others for others in found)
            if is_shared and scope is not scopes[0]:
                continue
            title = "Learning" if config in (x.config for x in scope.methods) else config.__doc__
            title = title if is_shared else f"Only for {scope.family.title}: {str(title).lower()}"
            defaults = {
                x.family.title: _defaults(x, name) for x in (scopes if is_shared else [scope])
            }
            text = f"{_docstrings(config).get(name, '')} {_joined(defaults)}"
            groups[str(title)].append(_entry(_usage(setting), text))
    parts = [f"usage: jaxrl-apdac {command} --env ENV [FLAGS]", _wrap(_INTRODUCTION, "")]
    titles = sorted(groups, key=lambda title: title.startswith("Only for"))
    return "\n\n".join([*parts, *("\n".join([title, *groups[title]]) for title in titles)])


def dataclass_help(command: str, flags: type) -> str:
    """The help of a command whose flags are the fields of one dataclass.

    A field without a default is an argument that has no flag before it.
    """
    arguments, options, settings = {}, [], settings_of(flags)
    for field in fields(flags):
        text, default = _docstrings(flags)[field.name], field.default
        if default is MISSING:
            arguments[field.name.upper()] = text
            continue
        setting = settings.get(field.name)  # a tuple of words is no setting
        usage = flag(field.name) + (
            "" if setting else f" {field.metadata.get('value', 'WORD ...')}"
        )
        if setting and setting.kind is not bool:
            usage = _usage(setting)
        if default not in (None, ()) and default is not False:
            text += f" Default: {_shown(default) if setting else ' '.join(default)}."
        options.append(_entry(usage, text))
    entries = [*itertools.starmap(_entry, arguments.items()), *options]
    usage = " ".join(["usage: jaxrl-apdac", command, *arguments, "[FLAGS]"])
    return "\n\n".join([usage, _wrap(str(flags.__doc__), ""), "\n".join(entries)])


def _choices(scopes: Sequence[Scope]) -> Iterator[str]:
    families = [scope.family for scope in scopes]
    environments = " ".join(family.env_help for family in families)
    yield _entry("--env ENV", f"{environments} FILE.py:NAME names one of your own.")
    methods = _listed({x.title: (list(x.methods), x.default_method) for x in families})
    yield _entry("--algo METHOD", f"{methods} FILE.py:NAME names a method of your own.")
    presets = _listed({x.title: (list(x.presets), next(iter(x.presets))) for x in families})
    yield _entry("--preset NAME", f"A set of defaults. {presets}")


def _listed(choices: Mapping[str, tuple[Sequence[str], str]]) -> str:
    return " ".join(
        f"For {title}: {', '.join(f'{x} (default)' if x == usual else x for x in names)}."
        for title, (names, usual) in choices.items()
    )


def _settings(scope: Scope) -> Iterator[tuple[str, tuple[Setting, type]]]:
    """Each setting with the config that declares it."""
    for method in scope.methods:
        for config in scope.family.configs_of(method):
            for name, setting in settings_of(config).items():
                if name not in method.omits:
                    yield name, (setting, config)


def _defaults(scope: Scope, name: str) -> str:
    """The usual default, and in brackets each method, preset or environment that has another."""
    family, (env, *envs), methods, (preset, *presets) = scope
    method, *others = having = [x for x in methods if name in _values(family, env, x, preset)]
    usual = _values(family, env, method, preset)[name]
    by_env = {family.name_of(x): _values(family, x, method, preset)[name] for x in envs}
    exceptions = {x.name: _values(family, env, x, preset)[name] for x in others}
    exceptions |= {f"preset {x}": _values(family, env, method, x)[name] for x in presets}
    if not (varies := sum(value != usual for value in by_env.values()) > _MOST_EXCEPTIONS):
        exceptions |= by_env
    by_value = defaultdict(list)
    for choice, value in exceptions.items():
        if value != usual:
            by_value[_shown(value)].append(choice)
    notes = [f"{value} for {', '.join(choices)}" for value, choices in by_value.items()]
    if varies:
        notes.insert(0, f"on {family.name_of(env)}, and it differs by game")
    if lacking := [x.name for x in methods if x not in having]:
        few = len(having) <= len(lacking)
        notes.append(
            f"only for {', '.join(x.name for x in having)}"
            if few
            else f"not for {', '.join(lacking)}"
        )
    return _shown(usual) + (f" ({'; '.join(notes)})" if notes else "")


@cache
def _values(family: Family[Any], env: object, method: Method, preset: str) -> Mapping[str, Value]:
    return family.defaults(env, method, preset)


def _joined(defaults: Mapping[str, str]) -> str:
    if (texts := set(defaults.values())) == {_shown(None)}:
        return ""  # the docstring says what happens without the flag
    if len(texts) == 1:
        return f"Default: {texts.pop()}."
    return " ".join(f"Default for {title}: {text}." for title, text in defaults.items())


def _shown(value: Value) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "on", False: "off", None: "none"}[value]
    if isinstance(value, int) and value >= 10_000 and value % 1000 == 0:
        return short(value)
    return literal(value) if isinstance(value, float) else str(value)


def _usage(setting: Setting) -> str:
    if setting.kind is bool:
        return flag(f"[no_]{setting.name}")
    words = "|".join(map(str, typing.get_args(setting.kind)))
    return f"{flag(setting.name)} {words or _PLACEHOLDERS[setting.kind]}"


def _entry(usage: str, text: str) -> str:
    body, head = _wrap(text.strip().replace("`", ""), _INDENT), f"  {usage}  "
    return head + body[len(head) :] if len(head) <= len(_INDENT) else f"  {usage}\n{body}"


def _wrap(text: str, indent: str) -> str:
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 60), 110)
    return textwrap.fill(
        text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


@cache
def _docstrings(config: type) -> dict[str, str]:
    """The text below each field of a class and of its bases. Only the source code keeps it."""
    found = {k: x for base in config.__bases__ for k, x in _docstrings(base).items()}
    with suppress(OSError, TypeError):  # `object` has no source, nor has a class from a prompt
        classes = ast.walk(_parsed(inspect.getfile(config)))
        bodies = [
            x.body for x in classes if isinstance(x, ast.ClassDef) and x.name == config.__name__
        ]
        for pair in itertools.pairwise(itertools.chain(*bodies)):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found


@cache
def _parsed(file: str) -> ast.Module:
    return ast.parse(Path(file).read_bytes())
