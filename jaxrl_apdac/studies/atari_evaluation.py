"""How saved weights fare in whole Atari games, played greedily."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_apdac.agents.off_policy.april_ddqn import view
from jaxrl_apdac.interface import Tree
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.ops.trees import Named, map_slices
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.atari_trainer import Arcade, describe_network
from jaxrl_apdac.studies.pixel_scores import AttentionMeter, curve_point, score_sets
from jaxrl_apdac.training.evaluate import Episodes, Evaluator
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.job import Tick

SETS = ("train", "test")
_REGIONS = ("objects", "background")
_GLANCE_EVERY = 100  # steps between the frames on which attention is measured
_ROWS = 16  # frames at a time, which bounds memory


class AtariEvaluation:
    """`weights` are as in `policy.safetensors`. Game i follows from the seed, step and set."""

    def __init__(self, arcade: Arcade, execution: Execution) -> None:
        self._arcade, settings = arcade, arcade.settings
        self.description = describe_network(settings, settings.rules().spec())
        self.network = AprilActors.build(self.description, execution.precision, execution.kernels)
        self.has_attention = settings.attention_layers is not None
        self._evaluators = {
            agent: Evaluator(partial(self._act, agent), execution) for agent in settings.agents
        }
        self._measure = jax.jit(self._by_region)

    def play(
        self,
        name: str,
        seeds: Sequence[int],
        step: int,
        weights: Sequence[Named],
        episodes: int,
        *,
        agent: str = "pixel",
        views: tuple[str, ...] = ("image",),
        **hooks: Any,
    ) -> Episodes:
        """With `Evaluator.play`'s `tick` and `watch`, which sees `views`."""
        make_env = self._arcade.evaluation(name, views)
        own = [self.network.weights(named) for named in weights]
        return self._evaluators[agent].play(make_env, name, seeds, step, own, episodes, **hooks)

    def score(
        self,
        seeds: Sequence[int],
        step: int,
        weights: Sequence[Named],
        episodes: int,
        tick: Tick,
        sets: Sequence[str] = SETS,
    ) -> list[Record]:
        """Each seed's `scores.json`, without the step."""
        own = list(map(self.network.weights, weights))
        meter = partial(AttentionMeter, self._measure, own, _REGIONS, _GLANCE_EVERY)
        games: Record = {"seeds": seeds, "step": step, "weights": weights, "episodes": episodes}
        if self.has_attention:
            play = partial(self.play, **games, views=("image", "foreground"))
            return score_sets(sets, play, meter, tick)
        return score_sets(sets, partial(self.play, **games), None, tick)

    def curve(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], episodes: int, tick: Tick
    ) -> list[Record]:
        """Each seed's part of a row of `metrics.jsonl`. Games are long, so none is played idly."""
        games = (seeds, step, weights, episodes)
        sets = SETS if self._arcade.settings.background == "natural" else ("test",)
        rows = [curve_point(score, "test") for score in self.score(*games, tick, sets)]
        for row in rows:
            row.setdefault("train/return", row["test/return"])
        if "state" in self._evaluators:
            played = self.play("train", *games, agent="state", views=("clean",), tick=tick)
            for row, returns in zip(rows, played.returns, strict=True):
                row["state/train/return"] = float(np.mean(returns))
        return rows

    def attend(self, agent: str, weights: Tree, obs: Tree) -> Array:
        attend = partial(self.network.actors[agent].attend, weights[agent])
        return jnp.asarray(map_slices(attend, view(agent, obs), _ROWS))

    def _act(self, agent: str, weights: Tree, obs: Tree, key: Array) -> Array:
        return self.network.act_as(agent, weights, view(agent, obs))

    def _by_region(self, weights: Tree, obs: Tree) -> tuple[Array, Array]:
        sprites = obs["foreground"].max(-1) > 0
        masks = jnp.stack([sprites, ~sprites], 1)
        attention = self.attend("pixel", weights, obs)[:, None]
        return jnp.where(masks, attention, 0).sum((2, 3)), masks.sum((2, 3))
