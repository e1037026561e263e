"""Collects a few steps into each seed's replay, and then learns from many samples of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.interface import (
    Agent,
    Metrics,
    Rollout,
    TimeStep,
    Transition,
    Tree,
    VectorEnv,
)
from jaxrl_apdac.ops.replay import Replay, ReplayState
from jaxrl_apdac.ops.trees import Named, from_named, to_named
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.training.job import Tick
from jaxrl_apdac.training.seeds import Batching, jit_init, key_for, streams_for


@dataclass(frozen=True, kw_only=True)
class Cadence:
    rollout_steps: int
    """Of every environment in an iteration."""
    updates: int
    """Per iteration."""
    batch_size: int
    warmup_steps: int
    """Before the first update."""


class OffPolicy:
    """A `Trainer` for any agent that learns from one minibatch of transitions per learner.

    Its compiled functions take the packs of `batching`, and donate agent and replay.
    """

    def __init__(
        self,
        agent: Agent[Any, Mapping[str, Transition]],
        policy_of: Callable[[Any], Tree],
        make_env: Callable[[NDArray[np.int32]], VectorEnv],
        replay: Replay,
        sources: Mapping[str, range],
        cadence: Cadence,
        batching: Batching,
    ) -> None:
        """`sources` names the environments whose experience each learner samples."""
        self.agent, self.policy_of, self.make_env = agent, policy_of, make_env
        self.replay, self.sources, self.cadence, self.batching = replay, sources, cadence, batching
        self.steps_per_iteration = cadence.rollout_steps * replay.num_envs
        self.init = jit_init(agent.init)
        self.template = self.init.eval_shape(key_for(0, "init")), jax.eval_shape(replay.init)
        """Shapes of one seed's (agent, replay)."""

        self.new_replay = batching.jit(lambda key: replay.init())
        self.begin = batching.jit(replay.begin, donate=0)
        self.add = batching.jit(replay.add, donate=0)
        self.act = batching.jit(self._act, shared=3)
        self.observe = batching.jit(self._observe, donate=0)
        self.learn = batching.jit(self._learn, donate=0)
        """(agent, replay, key) -> (agent, metrics): an iteration's updates and nothing else."""

    def start(
        self,
        seeds: Sequence[int],
        step: int,
        snapshots: Iterable[Named] | None,
        *,
        fresh_games: bool,
        tick: Tick,
    ) -> "Collector":
        return Collector(self, seeds, step, snapshots, fresh_games, tick)

    def weights(self, snapshot: Named) -> Named:
        return to_named(self.policy_of(from_named({"agent": self.template[0]}, snapshot)["agent"]))

    def _act(self, state: Tree, obs: Tree, key: Array, time: Array) -> Tree:
        return self.agent.act(state, obs, jax.random.fold_in(key, time), explore=True)

    def _observe(self, state: Tree, steps: list[Tree], last_obs: Tree, key: Array) -> Tree:
        columns = jax.tree.map(lambda *rows: jnp.stack(rows), *steps)
        return self.agent.observe(state, Rollout(**columns, last_obs=last_obs), key)

    def _learn(self, state: Tree, replay: ReplayState, key: Array) -> tuple[Tree, Metrics]:
        samplers = {envs: self.replay.sampler(replay, envs) for envs in self.sources.values()}

        def update(state: Tree, key: Array) -> tuple[Tree, Metrics]:
            update_key, *keys = jax.random.split(key, 1 + len(samplers))
            drawn = {
                envs: sample(own, self.cadence.batch_size)
                for (envs, sample), own in zip(samplers.items(), keys, strict=True)
            }
            batches = {name: drawn[envs] for name, envs in self.sources.items()}
            return self.agent.update(state, batches, update_key)

        state, metrics = jax.lax.scan(update, state, jax.random.split(key, self.cadence.updates))
        # The norm also shows weights that the very last step made NaN.
        norm = jnp.sqrt(sum(jnp.vdot(x, x) for x in jax.tree.leaves(self.policy_of(state))))
        return state, jax.tree.map(jnp.mean, metrics) | {"weight_norm": norm}


class Collector:
    """Seeds at one step. What was donated cannot be taken back, so iterations always finish."""

    def __init__(
        self,
        trainer: OffPolicy,
        seeds: Sequence[int],
        step: int,
        snapshots: Iterable[Named] | None,
        fresh_games: bool,
        tick: Tick,
    ) -> None:
        self._trainer, self._seeds, self._step = trainer, seeds, step
        if snapshots is None:
            self.states = trainer.batching.pack([trainer.init(key_for(s, "init")) for s in seeds])
            self.replays = list(map(trainer.new_replay, self._keys("init")))
        else:
            *learned, saved_games = zip(
                *map(partial(_restore, trainer.template), snapshots), strict=True
            )
            self.states, self.replays = map(trainer.batching.pack, learned)

        if snapshots is None or fresh_games:
            count = trainer.replay.num_envs
            self._streams = np.concatenate([streams_for(s, "train", step, count) for s in seeds])
            self._returns = np.zeros(len(self._streams))
            self._env = trainer.make_env(self._streams)
            self._obs = self._split(self._env.reset().obs)
            self.replays = list(map(trainer.begin, self.replays, self._obs))
        else:
            games = jax.tree.map(lambda *rows: np.concatenate(rows), *saved_games)
            self._streams, self._returns = games.pop("streams"), games.pop("returns")
            self._env = trainer.make_env(self._streams)
            self._obs = self._split(self._env.restore(games, tick).obs)

    def advance(self, tick: Tick) -> list[Record]:
        tick(0)
        rows = self.collect()
        if self._step < self._trainer.cadence.warmup_steps:
            return rows
        return [row | own for row, own in zip(rows, self.learn(), strict=True)]

    def collect(self) -> list[Record]:
        """Play one iteration into replay, and report the episodes that ended in it."""
        trainer, keys = self._trainer, self._keys("act")
        steps: list[list[Tree]] = [[] for _ in keys]
        ends = []
        for time in range(trainer.cadence.rollout_steps):
            seen = self._obs
            chosen = list(map(trainer.act, self.states, seen, keys, [time] * len(keys)))
            now = self._env.step(trainer.batching.join([action for action, _ in chosen]))
            results: list[TimeStep] = self._split(now)
            for pack, ((action, extras), result) in enumerate(zip(chosen, results, strict=True)):
                self.replays[pack] = trainer.add(self.replays[pack], action, result)
                outcome = {k: getattr(result, k) for k in ("reward", "terminated", "truncated")}
                steps[pack].append(
                    outcome | {"obs": seen[pack], "action": action, "extras": extras}
                )
            self._obs = [result.obs for result in results]
            ended, totals = now.terminated | now.truncated, self._returns + now.reward
            ends.append((ended, totals * ended))
            self._returns = totals * ~ended
        self.states = list(
            map(trainer.observe, self.states, steps, self._obs, self._keys("observe"))
        )
        self._step += trainer.steps_per_iteration
        counts, sums = np.sum(ends, axis=0).reshape(2, len(self._seeds), -1).sum(2)
        return [
            {"explore/episodes": int(count)} | ({"explore/return": total / count} if count else {})
            for count, total in zip(counts.tolist(), sums.tolist(), strict=True)
        ]

    def learn(self) -> list[Record]:
        """One iteration's updates, from what replay holds."""
        results = list(map(self._trainer.learn, self.states, self.replays, self._keys("update")))
        self.states = [state for state, _ in results]
        metrics = jax.device_get(self._trainer.batching.unpack([own for _, own in results]))
        return [{name: float(value) for name, value in own.items()} for own in metrics]

    def snapshot(self, index: int) -> Named:
        games = self._env.snapshot() | {"streams": self._streams, "returns": self._returns}
        games = {name: np.split(rows, len(self._seeds))[index] for name, rows in games.items()}
        fetch = self._trainer.batching.fetch
        agent, replay = (fetch(packs, index) for packs in (self.states, self.replays))
        filled = replay.written.max()
        replay = replay._replace(rows=jax.tree.map(lambda x: x[:filled], replay.rows))
        return to_named({"agent": agent, "replay": replay, "games": games})

    def weights(self, index: int) -> Named:
        policies = list(map(self._trainer.policy_of, self.states))
        return to_named(self._trainer.batching.fetch(policies, index))

    def _keys(self, purpose: str) -> list[Array]:
        return self._trainer.batching.pack([key_for(s, purpose, self._step) for s in self._seeds])

    def _split(self, rows: Tree) -> list[Tree]:
        return self._trainer.batching.split(rows, len(self._seeds))


def _restore(template: tuple[Tree, ReplayState], snapshot: Named) -> tuple[Tree, Tree, Named]:
    """Agent and replay on the device, and the games. Replay was saved as far as it was filled."""
    agent, replay = template
    filled = len(snapshot["replay.rows.acted"])
    short = jax.tree.map(lambda x: x.update(shape=(filled, *x.shape[1:])), replay.rows)
    saved = from_named({"agent": agent, "replay": replay._replace(rows=short)}, snapshot)

    def upload(whole: jax.ShapeDtypeStruct, part: NDArray[Any]) -> Array:
        gaps = [(0, size - held) for size, held in zip(whole.shape, part.shape, strict=True)]
        return jnp.array(np.pad(part, gaps) if part.shape != whole.shape else part)

    games = {k.removeprefix("games."): x for k, x in snapshot.items() if k.startswith("games.")}
    agent, replay = jax.tree.map(upload, template, (saved["agent"], saved["replay"]))
    return agent, replay, games
