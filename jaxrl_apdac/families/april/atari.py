"""What is particular to Atari in building, scoring and filming a run."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.agents.double_q import view
from jaxrl_apdac.base.interface import Agent, EnvSpec, MakeEnv, Tree, VectorEnv
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.envs.atari import SIDE, STACK, Atari, GameConfig, Rules
from jaxrl_apdac.envs.videos.bank import Bank, Clips
from jaxrl_apdac.envs.videos.listing import survey
from jaxrl_apdac.families.april.atari_settings import BackgroundConfig
from jaxrl_apdac.families.april.build import replay_experiment, replay_trainer
from jaxrl_apdac.families.april.clips import bank_of_run, new_clips
from jaxrl_apdac.families.april.settings import feature_maps, layers, method_of, widths
from jaxrl_apdac.families.build import as_it_acts, assemble
from jaxrl_apdac.networks.descriptions import Description
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.ops.trees import Named, bytes_of, map_slices, size_of
from jaxrl_apdac.policies.film import (
    attention_panels,
    in_batches,
    newest_in_colour,
)
from jaxrl_apdac.policies.play import AttentionMeter, Panels, Player, Sets, curve_point
from jaxrl_apdac.policies.saved import Request
from jaxrl_apdac.runs.records import Row
from jaxrl_apdac.runs.stored import furthest_run
from jaxrl_apdac.training.evaluate import Episodes, Evaluator
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment
from jaxrl_apdac.training.machine import gigabytes
from jaxrl_apdac.training.replay_trainer import ReplayTrainer
from jaxrl_apdac.training.seeds import streams_for
from jaxrl_apdac.training.settings import Settings
from jaxrl_apdac.training.status import Tick

_ALL_VIEWS = ("image", "clean", "foreground")
_OPENING_STEPS = 60  # most games have put their sprites on the screen by then
_REGIONS = ("objects", "background")
_MEASURE_EVERY = 100  # steps between the frames on which attention is measured
_ROWS = 16  # frames at a time, which bounds memory


@dataclass(frozen=True)
class AtariGames:
    """Makes a run's environments."""

    settings: Settings[str]
    bank: Callable[[], Bank]
    """Gives the decoded clips. It is called only under the natural background."""
    threads: int
    video: Clips | None = None
    """The clips of the set `video`, which only a saved policy plays."""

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
        if name == "video":
            return self.video
        kind = self.settings.values["background"]
        return getattr(self.bank(), name) if kind == "natural" else kind

    def training(self, streams: NDArray[np.int32]) -> VectorEnv:
        background = self.background("train")
        clutter = self.settings.section(BackgroundConfig).clutter
        return Atari(self.rules, background, streams, self.views, self.threads, clutter)

    def evaluation(self, name: str, views: tuple[str, ...]) -> Callable[..., VectorEnv]:
        """Whole games, in front of the background of one set."""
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
    standard = _describe_network(settings, spec)
    network, agent = assemble(settings, execution, standard, spec, partial(_agent, settings))
    return network, replay_trainer(
        settings,
        execution,
        network,
        agent,
        make_env,
        obs=spec.obs,
        action=jax.ShapeDtypeStruct((), np.int32),
        depths=stack,
        interleaved=True,
    )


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
        "mask_channel": settings.values.get("mask_channel", False),
    }


def build(settings: Settings[str], execution: Execution) -> Experiment:
    games = AtariGames.for_training(settings, execution.threads, resuming=True)
    values = settings.values
    network, trainer = atari_trainer(games, execution)
    agent, replay = trainer.template
    outputs, products = feature_maps(values, "q_layers", SIDE, STACK)
    return replay_experiment(
        settings,
        execution,
        network,
        trainer,
        (outputs, len(method_of(settings).agents) * products),  # the agents learn in turn
        packed=1,
        evaluation=AtariSets(games, network, execution),
        parameters=size_of(trainer.policy_of(agent)),
        sets={"sets": list(AtariSets.names)},
        remedy=(
            f"Each seed's replay takes {gigabytes(bytes_of(replay))}. Lower --replay-size or "
            "--batch-size, or use --preset fast, whose attention is smaller."
        ),
        prepare=lambda: games.background("train"),
        restarts_games=True,
    )


class AtariSets(Sets):
    """Whole games, each of which depends only on its number, the seed, the step and the set."""

    names: Sequence[str] = ("train", "test")
    network: AprilActors

    def __init__(self, games: AtariGames, network: AprilActors, execution: Execution) -> None:
        self._games, self.network, self.options = games, network, games.settings.options
        if games.video:
            self.names = (*self.names, "video")
        self.has_attention = self.network.actors["pixel"].attention is not None
        self._evaluators = {
            agent: Evaluator(partial(self._act, agent), execution) for agent in self.network.actors
        }
        self._measure = jax.jit(self._by_region)
        self._attend = jax.jit(self.attend, static_argnums=0)

    def play(
        self,
        name: str,
        seeds: Sequence[int],
        step: int,
        weights: Sequence[Named],
        episodes: int,
        *,
        filming: bool = False,
        agent: str = "pixel",
        **hooks: Any,
    ) -> Episodes:
        views: tuple[str, ...] = ("image", "foreground") if "watch" in hooks else ("image",)
        views = _ALL_VIEWS if filming else ("clean",) if agent == "state" else views
        if self.network.own_act:  # It gets all that it got in training.
            views = tuple(dict.fromkeys((*views, *self._games.views)))
        make_env = self._games.evaluation(name, views)
        trees = [self.network.weights(named) for named in weights]
        return self._evaluators[agent].play(make_env, name, seeds, step, trees, episodes, **hooks)

    def meter(self, weights: Sequence[Tree]) -> AttentionMeter | None:
        if not self.has_attention:
            return None
        return AttentionMeter(self._measure, weights, _REGIONS, _MEASURE_EVERY)

    def opening(self, name: str, seed: int, count: int) -> Tree:
        """Each frame is a few seconds into random play."""
        env = self._games.evaluation(name, _ALL_VIEWS)(streams_for(seed, f"eval/{name}", 0, count))
        now, random = env.reset(), np.random.default_rng(0)
        for _ in range(_OPENING_STEPS):
            now = env.step(random.integers(self._games.rules.spec().num_actions, size=count))
        return jax.device_get(now.obs)

    def panels(self, weights: Tree, obs: Tree) -> Panels:
        frames, method = newest_in_colour(obs["image"]), method_of(self._games.settings)
        if not self.has_attention:
            return {"frame": frames}
        maps = {x: in_batches(partial(self._attend, x, weights), obs) for x in method.agents}
        if method.teacher == "foreground":
            maps["state"] = obs["foreground"].max(-1) / 255
        return attention_panels(frames, maps["pixel"], maps.get("state"))

    def curve(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Row]:
        """Return each seed's point on the learning curves.

        Games are long, so `train` is played only if its clips differ from those of `test`.
        """
        settings = self._games.settings
        games = (seeds, step, weights, settings.options.curve_episodes)
        sets = self.names if settings.values["background"] == "natural" else ("test",)
        rows = [curve_point(score, "test") for score in self._score(sets, *games, tick)]
        for row in rows:
            row.setdefault("train/return", row["test/return"])
        if "state" in self._evaluators:
            played = self.play("train", *games, agent="state", tick=tick)
            for row, returns in zip(rows, played.returns, strict=True):
                row["state/train/return"] = float(np.mean(returns))
        return rows

    def attend(self, agent: str, weights: Tree, obs: Tree) -> Array:
        attend = partial(self.network.actors[agent].attend, weights[agent])
        return jnp.asarray(map_slices(attend, view(agent, obs), _ROWS))

    def _act(self, agent: str, weights: Tree, obs: Tree, key: Array) -> Array:
        if self.network.own_act and agent == "pixel":
            return self.network.own_act(weights, {x: obs[x] for x in self._games.views}, key)
        return self.network.act_as(agent, weights, view(agent, obs))

    def _by_region(self, weights: Tree, obs: Tree) -> tuple[Array, Array]:
        sprites = obs["foreground"].max(-1) > 0
        masks = jnp.stack([sprites, ~sprites], 1)
        attention = self.attend("pixel", weights, obs)[:, None]
        return jnp.where(masks, attention, 0).sum((2, 3)), masks.sum((2, 3))


def player(
    settings: Settings[str], network: AprilActors, request: Request, execution: Execution
) -> Player:
    request.allow_only("this Atari run", "eval_seed", "clips")
    recorded, own_folder, video = settings.recorded, request.clips, None
    if request.clips and (folder := survey(request.clips)).fingerprint != recorded.get("videos"):
        frames = settings.section(BackgroundConfig).video_frames
        own_folder, video = None, new_clips(recorded, folder, frames)
    bank = cache(partial(bank_of_run, recorded, own_folder))
    games = AtariGames(settings, bank, execution.threads, video)
    games.background("test")  # reports missing clips before anything is written
    spec = games.rules.spec(games.views)
    network = as_it_acts(network, settings, spec, partial(_agent, settings))
    return Player.of(AtariSets(games, network, execution), request)
