"""From the settings of an Atari run to its networks, games, agent and trainer."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.envs.atari.emulator import STACK, Atari, GameConfig, Rules
from jaxrl_apdac.envs.videos import Bank
from jaxrl_apdac.families.atari.clips import bank_of_run
from jaxrl_apdac.families.atari.settings import BackgroundConfig
from jaxrl_apdac.families.off_policy.experiment import april_networks, as_it_acts, replay_trainer
from jaxrl_apdac.families.off_policy.settings import layers, method_of, widths
from jaxrl_apdac.interface import Agent, EnvSpec, MakeEnv, VectorEnv
from jaxrl_apdac.method import Method
from jaxrl_apdac.networks.descriptions import Description
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.runs.stored import furthest_run
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.replay_trainer import ReplayTrainer


@dataclass(frozen=True)
class AtariGames:
    """Makes a run's environments."""

    settings: Settings[str]
    bank: Callable[[], Bank]
    """Gives the decoded clips. It is called only under the natural background."""
    threads: int

    @staticmethod
    def for_training(
        settings: Settings[str], threads: int = 1, *, resuming: bool = False
    ) -> "AtariGames":
        def decode() -> Bank:
            # A stored run keeps its split, which only its own record tells.
            stored = furthest_run(settings.folder) if resuming else None
            recorded = stored["settings"] if stored else settings.recorded
            return bank_of_run(recorded, settings.section(BackgroundConfig).videos)

        return AtariGames(settings, cache(decode), threads)

    @property
    def rules(self) -> Rules:
        return Rules(game=self.settings.environment, **asdict(self.settings.section(GameConfig)))

    @property
    def views(self) -> tuple[str, ...]:
        """The frames that replay must keep. Where nothing is swapped, both agents share one."""
        method, swapped = method_of(self.settings), self.settings.values["background"] != "none"
        clean = ["clean"] if "state" in method.agents and swapped else []
        return ("image", *clean, *(["foreground"] if method.teacher == "foreground" else []))

    def background(self, name: str) -> Any:
        kind = self.settings.values["background"]
        return getattr(self.bank(), name) if kind == "natural" else kind

    def training(self, streams: NDArray[np.int32]) -> VectorEnv:
        return Atari(self.rules, self.background("train"), streams, self.views, self.threads)

    def evaluation(self, name: str, views: tuple[str, ...]) -> Callable[..., VectorEnv]:
        """Whole games, on the clips of the set `train` or `test`."""
        rules = replace(self.rules, episodic_life=False)
        return partial(Atari, rules, self.background(name), views=views, threads=self.threads)


def atari_trainer(games: AtariGames, execution: Execution) -> tuple[AprilActors, ReplayTrainer]:
    return ddqn_trainer(games.settings, games.rules.spec(games.views), games.training, execution)


def ddqn_trainer(
    settings: Settings[str],
    spec: EnvSpec,
    make_env: MakeEnv,
    execution: Execution,
    stack: int = STACK,
) -> tuple[AprilActors, ReplayTrainer]:
    network = april_networks(settings, _describe_network(settings, spec), execution)
    network = for_playing(network, settings, spec)
    return network, replay_trainer(
        settings,
        execution,
        network,
        _agent(settings, network, spec, settings.method, settings.agent_config()),
        make_env,
        obs=spec.obs,
        action=jax.ShapeDtypeStruct((), np.int32),
        depths=stack,
        interleaved=True,
    )


def for_playing(network: AprilActors, settings: Settings[str], spec: EnvSpec) -> AprilActors:
    return as_it_acts(network, settings, partial(_agent, settings, network, spec), spec)


def _agent(
    settings: Settings[str], network: AprilActors, spec: EnvSpec, method: Method, config: Any
) -> Agent[Any, Any]:
    policy, row = network.actors["pixel"], method_of(settings)
    teaching = {"teacher": row.teacher} if len(row.agents) == 2 else {}
    return method.agent(config, policy.actor, attention=policy.attention, spec=spec, **teaching)


def _describe_network(settings: Settings[str], spec: EnvSpec) -> Description:
    return {
        "kind": "dueling",
        "agents": list(method_of(settings).agents),
        "num_actions": spec.num_actions,
        "shape": list(spec.obs["image"].shape),
        "layers": layers(settings.values, "q_layers"),
        "hidden": widths(settings.values, "q_hidden"),
        "attention": layers(settings.values, "attention_layers") or None,
        "local_norm": settings.values.get("local_norm"),
        "centre": settings.values["centre_images"],
        "layer_norm": settings.values["q_norm"],
    }
