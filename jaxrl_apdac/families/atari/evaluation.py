"""Scoring saved weights on whole Atari games, played greedily."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_apdac.agents.off_policy.double_q import view
from jaxrl_apdac.families.atari.trainer import AtariGames
from jaxrl_apdac.families.off_policy.scoring import AttentionMeter, curve_point, score_sets
from jaxrl_apdac.interface import Tree
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.ops.trees import Named, map_slices
from jaxrl_apdac.runs.schema import Row, Scores
from jaxrl_apdac.training.evaluate import Episodes, Evaluator
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.status import Tick

SETS = ("train", "test")
_REGIONS = ("objects", "background")
_MEASURE_EVERY = 100  # steps between the frames on which attention is measured
_ROWS = 16  # frames at a time, which bounds memory


class AtariEvaluation:
    """Scores policies, whose `weights` are named as in `policy.safetensors`.

    Each game depends only on its number, the seed, the step and the set.
    """

    def __init__(self, games: AtariGames, network: AprilActors, execution: Execution) -> None:
        self._games, self.network = games, network
        self.has_attention = self.network.actors["pixel"].attention is not None
        self._evaluators = {
            agent: Evaluator(partial(self._act, agent), execution) for agent in self.network.actors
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
        """Play the set `name`. `hooks` go to `Evaluator.play`, whose `watch` then sees `views`."""
        if self.network.own_act:  # It gets all that it got in training.
            views = tuple(dict.fromkeys((*views, *self._games.views)))
        make_env = self._games.evaluation(name, views)
        trees = [self.network.weights(named) for named in weights]
        return self._evaluators[agent].play(make_env, name, seeds, step, trees, episodes, **hooks)

    def score(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Scores]:
        return self._score(
            SETS, seeds, step, weights, self._games.settings.options.eval_episodes, tick
        )

    def curve(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Row]:
        """Return each seed's point on the learning curves.

        Games are long, so `train` is played only if its clips differ from those of `test`.
        """
        settings = self._games.settings
        games = (seeds, step, weights, settings.options.curve_episodes)
        sets = SETS if settings.values["background"] == "natural" else ("test",)
        rows = [curve_point(score, "test") for score in self._score(sets, *games, tick)]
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

    def _score(
        self,
        sets: Sequence[str],
        seeds: Sequence[int],
        step: int,
        weights: Sequence[Named],
        episodes: int,
        tick: Tick,
    ) -> list[Scores]:
        play = partial(self.play, seeds=seeds, step=step, weights=weights, episodes=episodes)
        if not self.has_attention:
            return score_sets(sets, play, None, tick)
        trees = list(map(self.network.weights, weights))
        meter = partial(AttentionMeter, self._measure, trees, _REGIONS, _MEASURE_EVERY)
        return score_sets(sets, partial(play, views=("image", "foreground")), meter, tick)

    def _act(self, agent: str, weights: Tree, obs: Tree, key: Array) -> Array:
        if self.network.own_act and agent == "pixel":
            return self.network.own_act(weights, {x: obs[x] for x in self._games.views}, key)
        return self.network.act_as(agent, weights, view(agent, obs))

    def _by_region(self, weights: Tree, obs: Tree) -> tuple[Array, Array]:
        sprites = obs["foreground"].max(-1) > 0
        masks = jnp.stack([sprites, ~sprites], 1)
        attention = self.attend("pixel", weights, obs)[:, None]
        return jnp.where(masks, attention, 0).sum((2, 3)), masks.sum((2, 3))
