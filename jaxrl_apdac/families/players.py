"""From a saved policy to the player of its family, which scores and films it."""

from collections.abc import Callable

import flax.linen as nn

from jaxrl_apdac.families.registry import FAMILIES
from jaxrl_apdac.families.users import find_method, users_environment
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.method import Method
from jaxrl_apdac.networks.rebuilding import change_by, rebuild
from jaxrl_apdac.playback.saved import Player, Request, Saved
from jaxrl_apdac.runs.policy_file import describing_a_policy
from jaxrl_apdac.training.execution import Execution


def open_player(
    saved: Saved,
    request: Request,
    execution: Execution,
    *,
    env: object = None,
    algo: str | Method | None = None,
    network: nn.Module | None = None,
    before_import: Callable[[str], None] | None = None,
) -> Player:
    """Return what scores and films the policies of the run that `saved` belongs to.

    `env`, `algo` and `network` stand for a user's own. Where one is needed and not given, the code
    that the run names is imported, but only if there is a `before_import` to announce that.
    """
    header = saved.header
    if (family := FAMILIES.get(header["study"])) is None:
        raise InputError(f"unknown study {header['study']!r}. Upgrade jaxrl_apdac.")
    with describing_a_policy(saved.file):
        description, origin = header["network"], header.get("origin", {})
        if before_import:
            needs_method = description["kind"] == "own" and not (algo or network)
            named_env = None if env else origin.get("env") or header["settings"].get("gymnasium_id")
            named_algo = origin.get("algo") if needs_method else None
            for reference in (named_env, named_algo):
                if place := str(reference or "").rpartition(":")[0]:
                    before_import(place)
            env, algo = env or origin.get("env"), algo or named_algo
        settings = family.restore(header, users_environment(env))
        change = network and (lambda standard: network)
        if isinstance(method := find_method(algo), Method):
            change = change_by(family.method(method), header["settings"], description)
        built = rebuild(description, change, execution.precision, execution.kernels)
        built.weights(saved.weights)  # they fit the network, before anything is written
        player: Player = family.module("player").player(settings, built, request, execution)
    return player
