"""`--init-from`: starting every seed from the weights of a saved policy."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl_apdac.agents.on_policy import OnPolicyState
from jaxrl_apdac.agents.pair import PairState
from jaxrl_apdac.base.config import Config
from jaxrl_apdac.base.interface import Agent, InputError, SettingError, Tree
from jaxrl_apdac.networks.descriptions import same_networks
from jaxrl_apdac.networks.rebuilding import AprilActors, PolicyNetwork
from jaxrl_apdac.policies import pretrained
from jaxrl_apdac.runs.policy_file import read_policy
from jaxrl_apdac.runs.records import POLICY, InitialPolicy, RunRecord
from jaxrl_apdac.runs.stored import seeds_of
from jaxrl_apdac.training.settings import InitialWeights, Settings

_NORMALISER_STEPS = 1_000_000
"""A policy file does not say how many states its normaliser has seen, so it counts as this many.

With a small count, the first rollouts would replace the statistics that the actor relies on.
"""


@dataclass(frozen=True, kw_only=True)
class FineTuningConfig(Config):
    """Learning"""

    init_from: Path | None = None
    """Start every seed from this policy.safetensors, this seed's folder, or pretrained:NAME."""


def initial_policy(path: Path, folder: Path, stored: RunRecord | None) -> InitialWeights:
    """The policy that `path` names. The run in `folder` goes on if that has changed or gone."""
    if not (stored and (record := stored.get("init_from")) and record["path"] in _locate(path)[1]):
        return _read(path)
    digest = str(stored["settings"].get("init_from"))
    with suppress(InputError):
        if (initial := _read(path)).digest == digest:
            return initial
    for seed in seeds_of(folder):
        with suppress(InputError):
            return _read(seed)._replace(record=record, digest=digest, is_lost=True)
    return _read(path)


def _locate(path: Path) -> tuple[Path, list[str]]:
    """The file, and the names under which a run may have recorded it."""
    if pretrained.name_in(path):
        return pretrained.locate(path), [str(path)]
    file = path / POLICY if path.is_dir() else path
    return file, [str(file.absolute()), str(path.absolute() / POLICY)]


def _read(path: Path) -> InitialWeights:
    file, names = _locate(path)
    weights, header = read_policy(file)
    record = InitialPolicy(
        path=names[0],
        env=str(header["settings"].get("env")),
        algo=str(header["settings"].get("algo")),
        seed=header["seed"],
        step=header["step"],
    )
    digest = hashlib.sha256()
    for name, array in sorted(weights.items()):
        digest.update(name.encode() + array.tobytes())
    return InitialWeights(
        weights, header["network"], record, header["settings"], digest.hexdigest()[:16]
    )


def starting_from_initial[State, Batch](
    agent: Agent[State, Batch], network: PolicyNetwork | AprilActors, settings: Settings[Any]
) -> Agent[State, Batch]:
    if (initial := settings.initial) is None:
        return agent
    if not same_networks(initial.network, network.description):
        raise SettingError(
            "init_from",
            f"names a policy of {initial.record['algo']} on {initial.record['env']} whose network "
            "is not this run's. The two need the same layers, image size and number of actions."
            + _what_differs(initial, settings),
        )
    weights = replace(network, own_act=None).weights(initial.weights)
    return agent._replace(init=lambda key: with_policy_weights(agent.init(key), weights))


def _what_differs(initial: InitialWeights, settings: Settings[Any]) -> str:
    """A sentence on the policy's preset, or else on its settings of the PPO family's network."""
    source = {**settings.declared_defaults, **initial.settings}
    if (preset := source.get("preset")) not in (None, settings.values["preset"]):
        return f" It was trained with --preset {preset}."
    names = [*initial.network.get("options", ()), "frame_stack"]
    found = [f"{x}={source[x]}" for x in names if source.get(x) != settings.values.get(x)]
    return f" It was trained with {', '.join(found)}." if found else ""


def with_policy_weights(state: Tree, weights: Tree) -> Tree:
    """Put a saved policy's weights into a state that a built-in agent's `init` has just made.

    `weights` is the tree that a trainer's `policy_of` picks from such a state. Target networks and
    exploring actors become copies of the new weights. All that a policy file lacks stays fresh:
    optimisers, counters, the reward scale, critics, and the extra heads of DAAC and IDAAC.
    """
    weights = jax.tree.map(jnp.array, weights)  # Training donates its buffers, so they are copied.
    if isinstance(state, OnPolicyState):
        return state.replace(params=state.params | weights)
    if not isinstance(state, PairState):
        raise InputError(
            "only the state of a built-in agent can start from a saved policy, "
            f"but this agent's state is a {type(state).__name__}"
        )
    learners = {name: old.with_weights(weights[name]) for name, old in state.learners.items()}
    if "moments" in weights:
        moments = weights["moments"]._replace(count=jnp.float32(_NORMALISER_STEPS))
        state = state.replace(moments=moments)
    return state.replace(learners=learners)
