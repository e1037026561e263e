"""What is particular to the control tasks in building, scoring and filming a run."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.agents.april import Teacher
from jaxrl_apdac.base.interface import Agent, EnvSpec, InputError, Tree, VectorEnv
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.envs.control.task import UNSEEN, Task
from jaxrl_apdac.envs.videos.bank import Clips, cached_bank, open_bank
from jaxrl_apdac.envs.videos.decode import COLOUR
from jaxrl_apdac.envs.videos.listing import survey
from jaxrl_apdac.families.april.build import replay_experiment, replay_trainer
from jaxrl_apdac.families.april.control_settings import TaskConfig, VideoSetConfig
from jaxrl_apdac.families.april.settings import (
    ReplayConfig,
    feature_maps,
    layers,
    method_of,
    widths,
)
from jaxrl_apdac.families.build import as_it_acts, assemble
from jaxrl_apdac.networks.control import joined, normalize_state
from jaxrl_apdac.networks.descriptions import Description
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.ops.attention import REGIONS, attention_by_region, attention_target
from jaxrl_apdac.ops.trees import Named, bytes_of, map_slices, size_of
from jaxrl_apdac.policies.film import attention_panels, in_batches, newest_in_colour
from jaxrl_apdac.policies.play import AttentionMeter, Panels, Player, Sets, curve_point
from jaxrl_apdac.policies.saved import Request
from jaxrl_apdac.runs.records import Row
from jaxrl_apdac.training.evaluate import Episodes, Evaluator
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment
from jaxrl_apdac.training.machine import gigabytes
from jaxrl_apdac.training.replay_trainer import ReplayTrainer
from jaxrl_apdac.training.seeds import key_for, streams_for
from jaxrl_apdac.training.settings import Settings
from jaxrl_apdac.training.status import Stopped, Tick

_PACKED = 0.25  # twice what Walker2D's frames keep of their size; the other tasks' keep less
_EXTRA_DISTRACTORS = {"train": 0, "inter": 0, "ext-4": 4, "ext-8": 8}
_MEASURE_EVERY = 25  # steps between the frames on which attention is measured
_FRAMES_PER_SECOND = {"navworld": 4, "jaco": 5}
_UNSEEN_VIEW: dict[str, Any] = {
    "image_size": UNSEEN,
    "extra_distractors": 0,
    "clips": None,
    "stock": False,
}
_ROWS = 32  # frames at a time, which bounds memory
_GRACE_SECONDS = 4  # for which a stop waits for a point of the curves


def build(settings: Settings[Task], execution: Execution) -> Experiment:
    network, trainer = control_trainer(settings, execution)
    trainer.make_env(np.zeros(1, np.int32))  # a missing extra is refused before any writing
    videos, (agent, replay) = settings.section(VideoSetConfig), trainer.template
    clips = partial(clips_in, videos.videos, videos.video_frames) if videos.videos else None
    evaluation = ControlSets(settings, network, execution, clips)
    side, channels = settings.section(TaskConfig).image_size or 0, settings.environment.channels
    return replay_experiment(
        settings,
        execution,
        network,
        trainer,
        feature_maps(settings.values, "actor_layers", side, channels),
        _PACKED,
        evaluation=evaluation,
        parameters=size_of([learner.params for learner in agent.learners.values()]),
        sets={"sets": list(evaluation.names)},
        remedy=(
            f"Each seed's replay takes {gigabytes(bytes_of(replay))} (--replay-size) and its "
            f"weights {gigabytes(bytes_of(agent))} (--actor-layers, --actor-hidden). Lower one of "
            "these or --batch-size."
        ),
        prepare=clips or (lambda: None),
        curve_from_zero=True,
    )


def control_trainer(
    settings: Settings[Task], execution: Execution
) -> tuple[AprilActors, ReplayTrainer]:
    task, spec, standard = settings.environment, env_spec(settings), _describe_network(settings)
    network, agent = assemble(settings, execution, standard, spec, partial(_agent, settings))
    look = settings.section(TaskConfig)
    return network, replay_trainer(
        settings,
        execution,
        network,
        agent,
        partial(env_maker(settings, execution.threads), clutter=look.clutter, blur=look.blur),
        obs=spec.obs,
        action=jax.ShapeDtypeStruct((spec.num_actions,), np.float32),
        depths={"state": 1, "labels": 1, "image": task.frames},
        interleaved=False,
    )


def _agent(
    settings: Settings[Task], network: AprilActors, spec: EnvSpec, method: Method, config: Any
) -> Agent[Any, Any]:
    task = settings.environment
    if settings.section(TaskConfig).clip_values:
        config = replace(config, value_range=task.value_range)
    return method.agent(
        config,
        network.modules,
        spec,
        task.object_matrix,
        teacher=method_of(settings).teacher,
        distractors=len(task.object_matrix) - task.task_objects,
    )


def env_spec(settings: Settings[Task]) -> EnvSpec:
    return settings.environment.spec(settings.section(TaskConfig).image_size or UNSEEN)


def env_maker(settings: Settings[Task], threads: int) -> Callable[..., VectorEnv]:
    """The task's `make` with the run's image size and object radius, which keywords can replace."""
    view = settings.section(TaskConfig)
    return partial(
        settings.environment.make,
        image_size=view.image_size or UNSEEN,
        object_radius=view.object_radius,
        threads=threads,
    )


def _describe_network(settings: Settings[Task]) -> Description:
    spec, values, agents = env_spec(settings), settings.values, method_of(settings).agents
    description: Description = {"kind": "control", "num_actions": spec.num_actions}
    state = list(spec.obs["state"].shape)
    description["critic"] = {"state": state, "hidden": widths(values, "critic_hidden")}
    if "pixel" in agents:
        description["pixel"] = {
            "shape": list(spec.obs["image"].shape),
            "centre": values["centre_images"],
            "layers": layers(values, "actor_layers"),
            "hidden": widths(values, "actor_hidden"),
            "attention": layers(values, "attention_layers") or None,
            "local_norm": values.get("local_norm"),
            "mask_channel": values.get("mask_channel", False),
            "silhouettes": settings.environment.frames if values.get("silhouettes") else 0,
        }
    if "state" in agents:
        description["state"] = {
            "shape": state,
            "hidden": widths(values, "state_hidden"),
            "scale_attention": values["scale_attention"],
        }
    return description


def teacher(settings: Settings[Task]) -> Teacher | None:
    """What makes the attention target, wherever there are two agents. `no-sup` ignores it."""
    method, task = method_of(settings), settings.environment
    if len(method.agents) < 2:
        return None
    kind, config = method.teacher or "attention", settings.section(method.config)
    return Teacher(kind, task.object_matrix, task.task_objects, config)


def clips_in(folder: Path, frames: int) -> Clips:
    return open_bank(survey(folder), frames, COLOUR).everything()


def _with_grace(tick: Tick) -> Tick:
    """Return a tick that passes a stop on only after a while, in which most points finish."""
    deadline = None

    def patient_tick(share: float) -> None:
        nonlocal deadline
        try:
            tick(share)
        except Stopped:
            deadline = deadline or time.monotonic() + _GRACE_SECONDS
            if time.monotonic() > deadline:
                raise

    return patient_tick


class Maps(NamedTuple):
    """The pixel attention and its target. Each is (batch, height, width), from 0 to 1."""

    attention: Array
    target: Array


class ControlSets(Sets):
    """Fixed scenes, played without noise. With a function that opens `clips`, `video` is a set."""

    network: AprilActors

    def __init__(
        self,
        settings: Settings[Task],
        network: AprilActors,
        execution: Execution,
        clips: Callable[[], Clips] | None = None,
    ) -> None:
        self._settings, self._teacher = settings, teacher(settings)
        self.network, self.options = network, settings.options
        self.frames_per_second = _FRAMES_PER_SECOND.get(settings.env, 20)
        self._make_env = env_maker(settings, execution.threads)
        self.names = [
            name
            for name, extra in _EXTRA_DISTRACTORS.items()
            if settings.environment.has_distractors or not extra
        ] + (["video"] if clips else [])
        self._clips = clips and cache(clips)
        self.has_attention = self._teacher is not None
        self._evaluators = {
            agent: Evaluator(
                partial(self._act, agent), execution, rows=32 if agent == "state" else 0
            )
            for agent in self.network.actors
        }
        self.maps: Callable[[Tree, Tree], Maps] = jax.jit(self._maps)
        """(`network.weights(...)`, a batch of observations) -> maps, if `has_attention`."""
        self._measure = jax.jit(self._by_region)

    def scenes(self, name: str, seed: int, count: int) -> NDArray[np.int32]:
        """Return a row of (stream, episode) for each of a set's first `count` scenes.

        Every set but `train` has the scenes of `inter`, and differs only in how they are drawn.
        """
        if name != "train":
            streams = streams_for(seed, "eval/inter", 0, count)
            return np.column_stack([streams, np.zeros_like(streams)])
        streams = streams_for(seed, "train", 0, self._settings.section(ReplayConfig).num_envs)
        episode, env = np.divmod(np.arange(count, dtype=np.int32), len(streams))
        return np.column_stack([streams[env], episode])

    def make_env(self, name: str, scenes: NDArray[np.int32], **view: Any) -> VectorEnv:
        clips = self._clips() if self._clips and name == "video" else None
        extra = _EXTRA_DISTRACTORS.get(name, 0)
        view = {"extra_distractors": extra, "clips": clips, "stock": name == "mujoco"} | view
        return self._make_env(scenes[:, 0], first_episode=scenes[:, 1], **view)

    def play(
        self,
        name: str,
        seeds: Sequence[int],
        step: int,
        weights: Sequence[Named],
        episodes: int,
        *,
        filming: bool = False,
        agent: str | None = None,
        **hooks: Any,
    ) -> Episodes:
        """By default, `agent` is the one that is deployed. The scenes do not depend on `step`."""
        agent, view = agent or self.network.deployed, dict[str, Any]()
        if filming:
            size = self._settings.section(TaskConfig).image_size
            view = {"image_size": size or self._settings.environment.image_size}
        elif agent == "state":
            view = _UNSEEN_VIEW
        return self._evaluators[agent].play_scenes(
            partial(self.make_env, name, **view),
            np.stack([self.scenes(name, seed, episodes) for seed in seeds]),
            [key_for(seed, "eval/act") for seed in seeds],
            [self.network.weights(named) for named in weights],
            **hooks,
        )

    def meter(self, weights: Sequence[Tree]) -> AttentionMeter | None:
        if not self.has_attention:
            return None
        return AttentionMeter(self._measure, weights, REGIONS, _MEASURE_EVERY)

    def opening(self, name: str, seed: int, count: int) -> Tree:
        return jax.device_get(self.make_env(name, self.scenes(name, seed, count)).reset().obs)

    def panels(self, weights: Tree, obs: Tree) -> Panels:
        frames = newest_in_colour(obs["image"])
        if not self.has_attention:
            return {"frame": frames}
        panels = attention_panels(frames, *in_batches(partial(self.maps, weights), obs))
        if self._settings.values.get("silhouettes"):
            del panels["masked frame"]  # Such an actor never sees it.
        return panels

    def curve(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Row]:
        # The untrained score is what final scores are compared with, so it takes whole sets.
        options = self._settings.options
        episodes = options.curve_episodes if step else options.eval_episodes
        tick = _with_grace(tick)
        scores = self._score(self.names, seeds, step, weights, episodes, tick)
        rows = [curve_point(score, "inter") for score in scores]
        if len(self.network.actors) > 1:
            for name in self.names:
                # The state agent sees no images, so it plays the later sets as `inter`.
                if name in ("train", "inter"):
                    played = self.play(
                        name, seeds, step, weights, episodes, agent="state", tick=tick
                    )
                for row, returns in zip(rows, played.returns, strict=True):
                    row[f"state/{name}/return"] = float(returns.mean())
        return rows

    def _act(self, agent: str, weights: Tree, obs: Tree, key: Array) -> Array:
        if self.network.own_act and agent == self.network.deployed:
            return self.network.own_act(weights, obs, key)
        return self.network.act_as(agent, weights, obs["image" if agent == "pixel" else "state"])

    def _maps(self, weights: Tree, obs: Tree) -> Maps:
        assert self._teacher is not None
        actors, state = self.network.actors, normalize_state(weights["moments"], obs["state"])
        objects = self._teacher.weights(actors["state"], weights["state"], state)
        attend = partial(actors["pixel"].attend, weights["pixel"])
        target = jax.vmap(attention_target)(objects, obs["labels"])
        return Maps(joined(map_slices(attend, obs["image"], _ROWS)), target)

    def _by_region(self, weights: Tree, obs: Tree) -> tuple[Array, Array]:
        measure = partial(attention_by_region, task_objects=self._settings.environment.task_objects)
        return jax.vmap(measure)(self._maps(weights, obs).attention, obs["labels"])


def player(
    settings: Settings[Task], network: AprilActors, request: Request, execution: Execution
) -> Player:
    request.allow_only("a control task, whose scenes are fixed --sets", "clips")
    if request.clips and not settings.environment.has_backdrop:
        raise InputError(f"--clips does not apply to {settings.env}, which has no sky or floor")
    network = as_it_acts(network, settings, env_spec(settings), partial(_agent, settings))
    sets = ControlSets(settings, network, execution, _clips(settings, request))
    # It is played only on request, since OpenGL without a GPU draws about 50 frames a second.
    if request.sets and settings.environment.has_backdrop:
        sets.names = [*sets.names, "mujoco"]
    player = Player.of(sets, request)
    if "mujoco" in player.sets:  # A lack of OpenGL is named before anything is written.
        sets.make_env("mujoco", sets.scenes("mujoco", 0, 1))
    return player


def _clips(settings: Settings[Task], request: Request) -> Callable[[], Clips] | None:
    """No clip is trained on, so any that are given may take the place of the run's own."""
    recorded = settings.recorded
    frames = int(recorded.get("video_frames", VideoSetConfig.video_frames))
    if request.clips:
        survey(request.clips)  # a bad folder is refused before any set is played
        return partial(clips_in, request.clips, frames)

    def from_cache() -> Clips:
        if (bank := cached_bank(str(recorded["videos"]), frames, COLOUR)) is None:
            raise InputError("this run's videos are not in the cache. Give a folder with --clips.")
        return bank.everything()

    return from_cache if "videos" in recorded else None
