"""From a saved policy to the player of its family, which scores and films it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import flax.linen as nn

from jaxrl_apdac.families.registry import FAMILIES
from jaxrl_apdac.families.users import find_method, users_environment
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.method import Method
from jaxrl_apdac.networks.rebuilding import PolicyNetwork, change_by, needs_method, rebuild
from jaxrl_apdac.playback.saved import Player, Request, Saved
from jaxrl_apdac.runs.policy_file import describing_a_policy
from jaxrl_apdac.runs.schema import PolicyHeader
from jaxrl_apdac.training.execution import Execution


class CodeNeededError(InputError):
    """A stored policy needs code that its file names, and that the user has not asked to run."""

    def __init__(self, file: Path, named: Mapping[str, str]) -> None:
        super().__init__(file, named)
        self.file, self.named = file, named

    def __str__(self) -> str:
        return (
            f"{self.file} needs the code in {' and '.join(map(repr, self.named.values()))}, "
            "which is run only if you name it or add --import-code."
        )


def open_player(
    saved: Saved,
    request: Request,
    execution: Execution,
    *,
    env: object = None,
    algo: str | Method | None = None,
    network: nn.Module | None = None,
    import_code: bool = False,
) -> Player:
    """Return what scores and films the policies of the run that `saved` belongs to.

    `env`, `algo` and `network` stand for a user's own. Where one is needed and not given, the code
    that the run names is imported, but only with `import_code`.
    """
    header = saved.header
    if (family := FAMILIES.get(header["study"])) is None:
        raise InputError(f"unknown study {header['study']!r}. Upgrade jaxrl_apdac.")
    with describing_a_policy(saved.file):
        description, origin = header["network"], header.get("origin", {})
        named = {}
        if not env and (reference := origin.get("env") or _module_and_id(header)):
            named["env"] = reference
        has_code = algo or (network and not description.get("own_act"))
        if needs_method(description) and not has_code and "algo" in origin:
            named["algo"] = origin["algo"]
        if named and not import_code:
            raise CodeNeededError(saved.file, named)
        env, algo = env or named.get("env"), algo or named.get("algo")
        settings = family.restore(header, users_environment(env))
        change = network and (lambda standard: network)
        if isinstance(method := find_method(algo), Method):
            change = change or change_by(family.method(method), header["settings"], description)
            settings = replace(settings, method=method)
        elif description.get("own_act"):
            raise InputError(
                "this policy's method acts in its own way. Name it with --algo FILE.py:NAME, or "
                "pass it to jaxrl_apdac.evaluate as algo."
            )
        built = rebuild(description, change, execution.precision, execution.kernels)
        if isinstance(built, PolicyNetwork):
            built = built.acting_as(settings.method, settings.section(settings.method.config))
        built.weights(saved.weights)  # they fit the network, before anything is written
        player: Player = family.module("player").player(settings, built, request, execution)
    return player


def _module_and_id(header: PolicyHeader) -> str | None:
    """Gymnasium imports the module of a `module:Id`, whichever setting that is read from."""
    names = [str(header["settings"].get(key, "")) for key in ("gymnasium_id", "env")]
    return next((name for name in names if ":" in name), None)
