"""Scoring frozen policies."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import MakeEnv, TimeStep, Tree
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.games import finished_games
from jaxrl_apdac.training.seeds import key_for, streams_for
from jaxrl_apdac.training.status import Tick

WAVE = 128  # a seed plays at most this many episodes at once, which bounds memory

type Watch = Callable[[TimeStep, NDArray[np.bool_]], bool | None]
"""Gets each time step and a mask of the unfinished episodes. It returns True to cut them short."""


class Episodes(NamedTuple):
    """The results of an evaluation. Every array has the shape (seed, episode)."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    info: dict[str, NDArray[Any]]
    """The environment's `info` for the first frame of each episode."""


class Evaluator:
    """Plays exactly one episode in each environment: a whole game, with all its lives.

    Taking the first episodes to finish would favour short ones. Episode i depends on the seed, the
    step and the set's name, but not on how many episodes or seeds are played with it.
    """

    def __init__(
        self, policy: Callable[[Tree, Tree, Array], Array], execution: Execution, rows: int = 0
    ) -> None:
        """`policy` maps (weights, a batch of observations, key) to actions.

        A cheap policy can set `rows` to act on more episodes per call than `execution` would.
        """

        def act(weights: Tree, obs: Tree, key: Array, episodes: Array, time: Array) -> Array:
            def act_once(obs: Tree, episode: Array) -> Array:
                step_key = jax.random.fold_in(jax.random.fold_in(key, episode), time)
                return policy(weights, jax.tree.map(lambda x: x[None], obs), step_key)[0]

            return jnp.asarray(jax.vmap(act_once)(obs, episodes))

        self._batching = execution.acting
        self._rows = max(execution.evaluation_rows, rows)
        self._act = self._batching.jit(act, shared=4)

    def play(
        self,
        make_env: MakeEnv,
        name: str,
        seeds: Sequence[int],
        step: int,
        weights: Sequence[Tree],
        episodes: int,
        tick: Tick = lambda share: None,
        watch: Watch = lambda step, live: None,
    ) -> Episodes:
        """Play `episodes` episodes of the set `name` for each seed."""
        streams = np.stack([streams_for(seed, f"eval/{name}", step, episodes) for seed in seeds])
        keys = [key_for(seed, f"eval/{name}", step) for seed in seeds]
        return self.play_scenes(make_env, streams, keys, weights, tick, watch)

    def play_scenes(
        self,
        make_env: MakeEnv,
        scenes: NDArray[np.int32],
        keys: Sequence[Array],
        weights: Sequence[Tree],
        tick: Tick = lambda share: None,
        watch: Watch = lambda step, live: None,
    ) -> Episodes:
        """Play one episode of each scene. `scenes[seed, episode]` is passed on to `make_env`."""
        packs = self._batching.pack(jax.device_put(list(zip(weights, keys, strict=True))))
        (seeds, episodes), results = scenes.shape[:2], []
        for first in range(0, episodes, WAVE):
            env = make_env(np.concatenate(scenes[:, first : first + WAVE]))
            time_step, shape = env.reset(), (seeds, min(WAVE, episodes - first))
            info = {name: column.reshape(shape) for name, column in time_step.info.items()}
            played = Episodes(np.zeros(shape), np.zeros(shape, np.int64), info)
            live, time = np.ones(shape, bool), 0
            while live.any():
                tick((first + (~live).sum() / seeds) / episodes)
                if watch(time_step, live.ravel()):
                    break
                actions = self._actions(packs, time_step.obs, live, first, time)
                time_step = env.step(actions, live.ravel())
                played.returns[live] += time_step.reward.reshape(shape)[live]
                played.lengths[live] += 1
                over, scores = finished_games(time_step, played.returns.ravel())
                ended = live & over.reshape(shape)
                played.returns[ended] = scores.reshape(shape)[ended]
                live, time = live & ~ended, time + 1
            results.append(played)
        joined: Episodes = jax.tree.map(lambda *parts: np.concatenate(parts, 1), *results)
        return joined

    def _actions(
        self, packs: list[Tree], obs: Tree, live: NDArray[np.bool_], first: int, time: int
    ) -> NDArray[Any]:
        """Act on a few unfinished episodes at a time, so that finished ones cost nothing."""
        (seeds, episodes), obs = live.shape, jax.device_get(obs)
        width = min(self._rows, episodes)
        unfinished_first = np.argsort(~live, axis=1, kind="stable")
        chosen = []
        for start in range(0, live.sum(1).max(), width):
            columns = unfinished_first.take(range(start, start + width), axis=1, mode="clip")
            rows = (columns + episodes * np.arange(seeds)[:, None]).ravel()
            numbers = (first + columns.ravel()).astype(np.int32)
            selected = (jax.tree.map(lambda x, rows=rows: x[rows], obs), numbers, rows)
            parts = self._batching.split(selected, seeds)
            for (weights, key), (part_obs, numbers, rows) in zip(packs, parts, strict=True):
                if live.ravel()[rows].any():
                    chosen.append((rows, self._act(weights, part_obs, key, numbers, time)))
        rows, action = chosen[0]
        actions = np.zeros((live.size, *action.shape[rows.ndim :]), action.dtype)
        for rows, action in chosen:
            actions[rows] = action
        return actions
