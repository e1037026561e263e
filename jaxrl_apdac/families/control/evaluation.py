"""APRiL's fixed sets of scenes, and scoring saved weights on them."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.envs.control.task import UNSEEN, Task
from jaxrl_apdac.envs.videos import COLOUR, Clips, open_bank, survey
from jaxrl_apdac.families.control import trainer
from jaxrl_apdac.families.off_policy.scoring import AttentionMeter, curve_point, score_sets
from jaxrl_apdac.families.off_policy.settings import ReplayConfig
from jaxrl_apdac.interface import Tree, VectorEnv
from jaxrl_apdac.networks.control import normalize_state
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.ops.attention import REGIONS, attention_by_region, attention_target
from jaxrl_apdac.ops.trees import Named, map_slices
from jaxrl_apdac.runs.schema import Row, Scores
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.evaluate import Episodes, Evaluator
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.seeds import key_for, streams_for
from jaxrl_apdac.training.status import Stopped, Tick

_EXTRA_DISTRACTORS = {"train": 0, "inter": 0, "ext-4": 4, "ext-8": 8}
_MEASURE_EVERY = 25  # steps between the frames on which attention is measured
_ROWS = 32  # frames at a time, which bounds memory
_GRACE_SECONDS = 4  # for which a stop waits for a point of the curves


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


class ControlEvaluation:
    """Plays policies without noise. Their `weights` are named as in `policy.safetensors`.

    If there is a function that opens `clips`, there is also a `video` set.
    """

    def __init__(
        self,
        settings: Settings[Task],
        network: AprilActors,
        execution: Execution,
        clips: Callable[[], Clips] | None = None,
    ) -> None:
        self._settings, self._teacher = settings, trainer.teacher(settings)
        self.network = network
        self._make_env = trainer.env_maker(settings, execution.threads)
        self.sets = [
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

        The `ext` sets and `video` have the scenes of `inter`, and differ only when they are drawn.
        """
        if name != "train":
            streams = streams_for(seed, "eval/inter", 0, count)
            return np.column_stack([streams, np.zeros_like(streams)])
        streams = streams_for(seed, "train", 0, self._settings.section(ReplayConfig).num_envs)
        episode, env = np.divmod(np.arange(count, dtype=np.int32), len(streams))
        return np.column_stack([streams[env], episode])

    def make_env(self, name: str, scenes: NDArray[np.int32], **view: Any) -> VectorEnv:
        clips = self._clips() if self._clips and name == "video" else None
        view = {"extra_distractors": _EXTRA_DISTRACTORS.get(name, 0), "clips": clips} | view
        return self._make_env(scenes[:, 0], first_episode=scenes[:, 1], **view)

    def play(
        self,
        name: str,
        seeds: Sequence[int],
        weights: Sequence[Named],
        episodes: int,
        *,
        agent: str | None = None,
        view: dict[str, Any] | None = None,
        **hooks: Any,
    ) -> Episodes:
        """Play the first `episodes` scenes of a set. `hooks` go to `Evaluator.play_scenes`.

        By default, `agent` is the one that is deployed. The state agent's frames are one pixel wide
        unless `view` gives an `image_size`.
        """
        agent = agent or self.network.deployed
        state_view = {"image_size": UNSEEN, "extra_distractors": 0, "clips": None}
        return self._evaluators[agent].play_scenes(
            partial(self.make_env, name, **(view or (state_view if agent == "state" else {}))),
            np.stack([self.scenes(name, seed, episodes) for seed in seeds]),
            [key_for(seed, "eval/act") for seed in seeds],
            [self.network.weights(named) for named in weights],
            **hooks,
        )

    def score(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Scores]:
        return self._score(seeds, weights, self._settings.options.eval_episodes, tick)

    def curve(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Row]:
        # The untrained score is what final scores are compared with, so it takes whole sets.
        options = self._settings.options
        episodes = options.curve_episodes if step else options.eval_episodes
        tick = _with_grace(tick)
        scores = self._score(seeds, weights, episodes, tick)
        rows = [curve_point(score, "inter") for score in scores]
        if len(self.network.actors) > 1:
            for name in self.sets:
                # The state agent sees no images, so it plays the later sets as `inter`.
                if name in ("train", "inter"):
                    played = self.play(name, seeds, weights, episodes, agent="state", tick=tick)
                for row, returns in zip(rows, played.returns, strict=True):
                    row[f"state/{name}/return"] = float(returns.mean())
        return rows

    def _score(
        self, seeds: Sequence[int], weights: Sequence[Named], episodes: int, tick: Tick
    ) -> list[Scores]:
        trees = list(map(self.network.weights, weights))
        meter = partial(AttentionMeter, self._measure, trees, REGIONS, _MEASURE_EVERY)
        play = partial(self.play, seeds=seeds, weights=weights, episodes=episodes)
        return score_sets(self.sets, play, meter if self.has_attention else None, tick)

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
        return Maps(map_slices(attend, obs["image"], _ROWS), target)

    def _by_region(self, weights: Tree, obs: Tree) -> tuple[Array, Array]:
        measure = partial(attention_by_region, task_objects=self._settings.environment.task_objects)
        return jax.vmap(measure)(self._maps(weights, obs).attention, obs["labels"])
