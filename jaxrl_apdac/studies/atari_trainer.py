"""From the resolved settings of an Atari run to its networks, games, agent and trainer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.agents.off_policy import pair
from jaxrl_apdac.agents.off_policy.april_ddqn import april_ddqn, ddqn, policy_weights
from jaxrl_apdac.envs.atari.emulator import STACK, Atari
from jaxrl_apdac.envs.atari.videos import Bank, open_bank, survey
from jaxrl_apdac.interface import EnvSpec, MakeEnv, VectorEnv
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.ops.replay import Replay
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.atari_settings import AtariSettings
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.replay_trainer import ReplayTrainer


@dataclass(frozen=True)
class Arcade:
    """Makes a run's environments."""

    settings: AtariSettings
    bank: Callable[[], Bank]
    """Called only under the natural background."""
    threads: int

    @staticmethod
    def for_training(settings: AtariSettings, threads: int = 1) -> "Arcade":
        def decode() -> Bank:
            assert settings.videos
            return open_bank(survey(settings.videos), settings.video_frames or 0)

        return Arcade(settings, cache(decode), threads)

    @property
    def views(self) -> tuple[str, ...]:
        """What replay must keep. Where nothing is swapped, both agents share one frame."""
        settings = self.settings
        clean = ("clean",) * ("state" in settings.agents and settings.background != "none")
        return ("image", *clean, *("foreground",) * (settings.algo == "no-back"))

    def background(self, name: str) -> Any:
        if self.settings.background == "natural":
            return getattr(self.bank(), name)
        return self.settings.background

    def training(self, streams: NDArray[np.int32]) -> VectorEnv:
        rules, background = self.settings.rules(), self.background("train")
        return Atari(rules, background, streams, self.views, self.threads)

    def evaluation(self, name: str, views: tuple[str, ...]) -> Callable[..., VectorEnv]:
        """Whole games, on the clips of the set `train` or `test`."""
        rules = replace(self.settings.rules(), episodic_life=False)
        return partial(Atari, rules, self.background(name), views=views, threads=self.threads)


def atari_trainer(arcade: Arcade, execution: Execution) -> ReplayTrainer:
    spec = arcade.settings.rules().spec(arcade.views)
    return ddqn_trainer(arcade.settings, spec, arcade.training, execution)


def ddqn_trainer(
    settings: AtariSettings,
    spec: EnvSpec,
    make_env: MakeEnv,
    execution: Execution,
    stack: int = STACK,
) -> ReplayTrainer:
    config, values = settings.agent_config(), settings.record()
    network = AprilActors.build(
        describe_network(settings, spec), execution.precision, execution.kernels
    )
    q, attention = network.actors["pixel"].actor, network.actors["pixel"].attention
    if attention and len(settings.agents) == 2:
        agent = april_ddqn(config, q, attention, spec, teacher=pair.teaching_of(settings.algo))
    else:
        agent = ddqn(config, q, spec, attention=attention)
    replay = Replay(
        obs=spec.obs,
        action=jax.ShapeDtypeStruct((), np.int32),
        num_envs=values["num_envs"],
        length=math.ceil(values["replay_size"] / values["num_envs"]),
        depths=stack,
    )
    sources = pair.sources(settings.agents, replay.num_envs, shared=settings.algo != "no-share")
    cadence = settings.cadence(interleaved=True)
    return ReplayTrainer(
        agent, policy_weights, make_env, replay, sources, cadence, execution.learning
    )


def describe_network(settings: AtariSettings, spec: EnvSpec) -> Record:
    return {
        "kind": "dueling",
        "agents": list(settings.agents),
        "num_actions": spec.num_actions,
        "shape": list(spec.obs["image"].shape),
        "layers": settings.layers("q_layers"),
        "hidden": settings.widths("q_hidden"),
        "attention": settings.attention_layers and settings.layers("attention_layers"),
        "local_norm": settings.local_norm,
    }
