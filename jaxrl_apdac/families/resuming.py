"""What a command takes over from the stored run that it names.

A run keeps the defaults that it began with, so defaults and presets can improve without stranding
it. Whatever the user chose, with a flag or in a method, has to be chosen again.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from jaxrl_apdac.base.config import Setting, Value, convert, settings_of
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.runs.migrate import chosen_settings
from jaxrl_apdac.runs.records import RunRecord
from jaxrl_apdac.training.settings import RunOptions


def stored_defaults(
    stored: RunRecord, declared: Mapping[str, Setting], chosen: Collection[str]
) -> dict[str, Value]:
    """The stored run's budget and settings, except those that were or now are `chosen`."""
    # The settings that a user's network replaces are recorded only with the standard network.
    of_network = stored.get("network", {}).get("standard", {}).get("options", {})
    saved, defaults = {**of_network, **stored["settings"], "steps": stored["steps"]}, {}
    options = settings_of(RunOptions).keys() - {"steps"}
    for name in declared.keys() - options - {*chosen, *chosen_settings(stored)}:
        setting = declared[name]
        # A path is recorded by its contents, and a replaced optimiser as "own".
        if setting.kind is not Path:
            with suppress(InputError):
                defaults[name] = convert(setting, saved[name]) if name in saved else setting.default
    return defaults
