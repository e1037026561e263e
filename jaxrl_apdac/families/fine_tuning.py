"""`--init-from`: starting every seed from the weights of a saved policy."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxrl_apdac import pretrained
from jaxrl_apdac.agents.fine_tuning import with_policy_weights
from jaxrl_apdac.config import Config, SettingError
from jaxrl_apdac.interface import Agent
from jaxrl_apdac.networks.descriptions import same_networks
from jaxrl_apdac.networks.rebuilding import AprilActors, PolicyNetwork
from jaxrl_apdac.runs.policy_file import read_policy
from jaxrl_apdac.runs.records import POLICY
from jaxrl_apdac.runs.schema import InitialPolicy
from jaxrl_apdac.settings import InitialWeights, Settings


@dataclass(frozen=True, kw_only=True)
class FineTuningConfig(Config):
    """Learning"""

    init_from: Path | None = None
    """Start every seed from this policy.safetensors, this seed's folder, or pretrained:NAME."""


def read_initial(path: Path) -> InitialWeights:
    file = path / POLICY if path.is_dir() else pretrained.locate(path)
    weights, header = read_policy(file)
    record = InitialPolicy(
        path=str(path if pretrained.name_in(path) else file.absolute()),
        env=str(header["settings"].get("env")),
        algo=str(header["settings"].get("algo")),
        seed=header["seed"],
        step=header["step"],
    )
    return InitialWeights(weights, header["network"], record, header["settings"])


def digest_of(initial: InitialWeights) -> str:
    """The settings record this in place of the path. So the file may move, but not change."""
    digest = hashlib.sha256()
    for name, array in sorted(initial.weights.items()):
        digest.update(name.encode() + array.tobytes())
    return digest.hexdigest()[:16]


def starting_from_initial[State, Batch](
    agent: Agent[State, Batch], network: PolicyNetwork | AprilActors, settings: Settings[Any]
) -> Agent[State, Batch]:
    if (initial := settings.initial) is None:
        return agent
    if not same_networks(initial.network, network.description):
        preset = initial.settings.get("preset")
        other_preset = preset not in (None, settings.values["preset"])
        raise SettingError(
            "init_from",
            f"names a policy of {initial.record['algo']} on {initial.record['env']} whose network "
            "is not this run's. The two need the same layers, image size and number of actions."
            + (f" It was trained with --preset {preset}." if other_preset else ""),
        )
    weights = network.weights(initial.weights)
    return agent._replace(init=lambda key: with_policy_weights(agent.init(key), weights))
