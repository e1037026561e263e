"""Scoring frozen policies."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.interface import MakeEnv, TimeStep, Tree
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.job import Tick
from jaxrl_apdac.training.seeds import key_for, streams_for

WAVE = 128  # episodes per seed at a time, which bounds memory


class Episodes(NamedTuple):
    """Arrays of (seed, episode)."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    info: dict[str, NDArray[Any]]
    """The environment's facts about each first frame."""


class Evaluator:
    """Plays exactly one episode in each environment.

    Taking the first episodes to finish would favour short ones. Episode i depends on the seed,
    the step and the set's name, and not on how many episodes or seeds are played with it.
    """

    def __init__(
        self, policy: Callable[[Tree, Tree, Array], Array], execution: Execution, rows: int = 0
    ) -> None:
        """`policy` maps (weights, a batch of observations, key) to actions.

        A cheap policy can ask for more `rows` a call than the execution's.
        """

        def act(weights: Tree, obs: Tree, key: Array, episodes: Array, time: Array) -> Array:
            def act_once(obs: Tree, episode: Array) -> Array:
                own_key = jax.random.fold_in(jax.random.fold_in(key, episode), time)
                return policy(weights, jax.tree.map(lambda x: x[None], obs), own_key)[0]

            return jnp.asarray(jax.vmap(act_once)(obs, episodes))

        self._batching, self._rows = (
            execution.acting,
            execution.evaluation_rows and max(execution.evaluation_rows, rows),
        )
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
        watch: Callable[[TimeStep, NDArray[np.bool_]], None] = lambda step, live: None,
    ) -> Episodes:
        """`watch` sees every time step that is acted on, and which of its rows are."""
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
        watch: Callable[[TimeStep, NDArray[np.bool_]], None] = lambda step, live: None,
    ) -> Episodes:
        """`scenes` leads with (seed, episode), and holds what `make_env` needs for each."""
        packs = self._batching.pack(jax.device_put(list(zip(weights, keys, strict=True))))
        (seeds, episodes), waves = scenes.shape[:2], []
        for first in range(0, episodes, WAVE):
            env = make_env(np.concatenate(scenes[:, first : first + WAVE]))
            now, shape = env.reset(), (seeds, min(WAVE, episodes - first))
            info = {fact: column.reshape(shape) for fact, column in now.info.items()}
            played = Episodes(np.zeros(shape), np.zeros(shape, np.int64), info)
            live, time = np.ones(shape, bool), 0
            while live.any():
                tick((first + (~live).sum() / seeds) / episodes)
                watch(now, live.ravel())
                now = env.step(self._actions(packs, now.obs, live, first, time), live.ravel())
                played.returns[live] += now.reward.reshape(shape)[live]
                played.lengths[live] += 1
                live, time = live & ~(now.terminated | now.truncated).reshape(shape), time + 1
            waves.append(played)
        joined: Episodes = jax.tree.map(lambda *parts: np.concatenate(parts, 1), *waves)
        return joined

    def _actions(
        self, packs: list[Tree], obs: Tree, live: NDArray[np.bool_], first: int, time: int
    ) -> NDArray[Any]:
        """Act on a few unfinished episodes at a time, so that finished ones cost nothing."""
        (seeds, episodes), obs = live.shape, jax.device_get(obs)
        width = min(self._rows or episodes, episodes)
        unfinished_first = np.argsort(~live, axis=1, kind="stable")
        chosen = []
        for start in range(0, live.sum(1).max(), width):
            columns = unfinished_first.take(range(start, start + width), axis=1, mode="clip")
            rows = (columns + episodes * np.arange(seeds)[:, None]).ravel()
            numbers = (first + columns.ravel()).astype(np.int32)
            parts = (jax.tree.map(lambda x, rows=rows: x[rows], obs), numbers, rows)
            for (weights, key), part in zip(packs, self._batching.split(parts, seeds), strict=True):
                if live.ravel()[part[2]].any():
                    chosen.append((part[2], self._act(weights, part[0], key, part[1], time)))
        rows, action = chosen[0]
        actions = np.zeros((live.size, *action.shape[rows.ndim :]), action.dtype)
        for rows, action in chosen:
            actions[rows] = action
        return actions
