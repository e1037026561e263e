"""Collects a few steps into each seed's replay, and then learns from many samples of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.base.checks import refuse_taken_metrics
from jaxrl_apdac.base.interface import (
    Agent,
    MakeEnv,
    Metrics,
    Rollout,
    TimeStep,
    Tree,
)
from jaxrl_apdac.ops.replay import Replay, ReplayState, unflatten_frames
from jaxrl_apdac.ops.trees import Named, below, from_named, to_named
from jaxrl_apdac.runs.records import Row
from jaxrl_apdac.training.games import Games
from jaxrl_apdac.training.metrics import TRAINERS_METRICS, metrics_row, weight_norm
from jaxrl_apdac.training.seeds import Batching, jit_init, key_for
from jaxrl_apdac.training.status import Stopped, Tick


@dataclass(frozen=True, kw_only=True)
class Cadence:
    rollout_steps: int
    """Of every environment in an iteration."""
    updates: int
    """Per iteration."""
    batch_size: int
    warmup_steps: int
    """Before the first update."""
    interleaved: bool = False
    """Spread the updates between the steps, in place of running them after the last.

    The device then learns while the host simulates.
    """
    updates_per_call: int | None = None
    """Wait for the device after this many updates that are not interleaved, to hear a stop."""

    def learns_from(self, num_envs: int) -> int:
        """As in `Job`. Interleaved updates come before a step of all environments, not after."""
        stride = self.rollout_steps * num_envs
        return -(-(max(self.warmup_steps, 1) + self.interleaved * num_envs) // stride) * stride

    def updates_during(self, time: int) -> NDArray[np.int32]:
        """The numbers of the interleaved updates that go with one step of an iteration."""
        first, end = (step * self.updates // self.rollout_steps for step in (time, time + 1))
        return np.arange(first, end, dtype=np.int32)


class ReplayTrainer:
    """A `Trainer` for any agent that learns from one minibatch of transitions per learner.

    Its compiled functions take the packs of `batching`, and donate agent and replay.
    """

    def __init__(
        self,
        agent: Agent[Any, Any],
        policy_of: Callable[[Any], Tree],
        make_env: MakeEnv,
        replay: Replay,
        sources: Mapping[str, range],
        cadence: Cadence,
        batching: Batching,
    ) -> None:
        """`sources` names the environments whose experience each learner samples."""
        self.agent, self.policy_of, self.make_env = agent, policy_of, make_env
        self.replay, self.sources, self.cadence, self.batching = replay, sources, cadence, batching
        self.steps_per_iteration = cadence.rollout_steps * replay.num_envs
        self.learns_from = cadence.learns_from(replay.num_envs)
        self.init = jit_init(agent.init)
        self.template = self.init.eval_shape(key_for(0, "init")), jax.eval_shape(replay.init)
        """Shapes of one seed's (agent, replay)."""

        self.new_replay = batching.jit(lambda key: replay.init())
        self.begin = batching.jit(replay.begin, donate=0)
        self.add = batching.jit(replay.add, donate=0)
        self.bookmark = batching.jit(self._bookmark)
        """(agent, replay) -> a copy of the agent, and of the rows that an iteration can change."""
        self.rewind = batching.jit(self._rewind, donate=0)
        """(replay, those rows) -> replay as it was."""
        self.act = batching.jit(self._act, shared=3)
        self.observe = batching.jit(self._observe, donate=0)
        self.learn = batching.jit(self._learn, donate=0)
        """(agent, replay, key) -> (agent, metrics): an iteration's updates and nothing else."""
        self.learn_some = batching.jit(self._learn_some, donate=0, shared=3)
        """(agent, replay, key, the updates' numbers in their iteration) -> (agent, metrics).

        One step's updates share a call, as a CPU maps a large working memory afresh for each call.
        """
        self.weight_norm = batching.jit(
            lambda state: {"weight_norm": weight_norm(policy_of(state))}
        )
        """It also shows weights that the very last update made NaN."""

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

    def _bookmark(self, state: Tree, replay: ReplayState) -> tuple[Tree, ReplayState]:
        rows = jax.tree.map(lambda x, at: x[at], replay.rows, self._rows_ahead(replay))
        return jax.tree.map(jnp.copy, state), ReplayState(rows, jnp.copy(replay.written))

    def _rewind(self, replay: ReplayState, earlier: ReplayState) -> ReplayState:
        places = self._rows_ahead(earlier)
        rows = jax.tree.map(lambda x, at, old: x.at[at].set(old), replay.rows, places, earlier.rows)
        return ReplayState(rows, earlier.written)

    def _rows_ahead(self, replay: ReplayState) -> Tree:
        """Index each column from its newest row on. A step can write two rows."""
        ahead, env = jnp.arange(-1, 2 * self.cadence.rollout_steps), jnp.arange(len(replay.written))
        row = (replay.written[None] + ahead[:, None]) % self.replay.length
        lines = jax.tree.map(lambda _: row * len(env) + env[None], replay.rows.obs)
        return jax.tree.map(lambda _: (row, env[None]), replay.rows)._replace(obs=lines)

    def _act(self, state: Tree, obs: Tree, key: Array, time: Array) -> Tree:
        return self.agent.act(state, obs, jax.random.fold_in(key, time), explore=True)

    def _observe(self, state: Tree, steps: list[Tree], last_obs: Tree, key: Array) -> Tree:
        columns = jax.tree.map(lambda *rows: jnp.stack(rows), *steps)
        return self.agent.observe(state, Rollout(**columns, last_obs=last_obs), key)

    def _learn(self, state: Tree, replay: ReplayState, key: Array) -> tuple[Tree, Metrics]:
        return self._update_for_each(state, replay, jax.random.split(key, self.cadence.updates))

    def _learn_some(
        self, state: Tree, replay: ReplayState, key: Array, numbers: Array
    ) -> tuple[Tree, Metrics]:
        keys = jax.vmap(partial(jax.random.fold_in, key))(numbers)
        return self._update_for_each(state, replay, keys)

    def _update_for_each(
        self, state: Tree, replay: ReplayState, keys: Array
    ) -> tuple[Tree, Metrics]:
        """Take an update for each key, and average their metrics."""
        samplers = {envs: self.replay.sampler(replay, envs) for envs in self.sources.values()}

        def update(state: Tree, key: Array) -> tuple[Tree, Metrics]:
            update_key, *keys = jax.random.split(key, 1 + len(samplers))
            drawn = {
                envs: sample(sample_key, self.cadence.batch_size)
                for (envs, sample), sample_key in zip(samplers.items(), keys, strict=True)
            }
            batches = {name: drawn[envs] for name, envs in self.sources.items()}
            return self.agent.update(state, batches, update_key)

        state, metrics = jax.lax.scan(update, state, keys)
        refuse_taken_metrics(metrics, TRAINERS_METRICS)
        return state, jax.tree.map(jnp.mean, metrics)


class Collector:
    """Seeds at one step. An iteration can take minutes, so a stop takes it back."""

    def __init__(
        self,
        trainer: ReplayTrainer,
        seeds: Sequence[int],
        step: int,
        snapshots: Iterable[Named] | None,
        fresh_games: bool,
        tick: Tick,
    ) -> None:
        self._trainer, self._seeds, self._step = trainer, seeds, step
        saved = None
        if snapshots is None:
            self.states = trainer.batching.pack([trainer.init(key_for(s, "init")) for s in seeds])
            self.replays = list(map(trainer.new_replay, self._keys("init")))
        else:
            *learned, games = zip(*map(partial(_restore, trainer), snapshots), strict=True)
            self.states, self.replays = map(trainer.batching.pack, learned)
            saved = None if fresh_games else games
        self._games = Games(trainer.make_env, seeds, trainer.replay.num_envs, step, saved, tick)
        self.obs = self._split(self._games.now.obs)
        begun = self._split(self._games.begun)
        self.replays = list(map(trainer.begin, self.replays, self.obs, begun))
        self._metrics: list[tuple[int, list[Metrics]]] = []
        self._stopped_games: list[Named] | None = None

    def advance(self, tick: Tick) -> list[Row]:
        tick(0)
        trainer, cadence, games = self._trainer, self._trainer.cadence, self._games.snapshot()
        bookmarks = list(map(trainer.bookmark, self.states, self.replays))
        try:
            rows = self.collect(tick)
            if not cadence.interleaved and self._step >= cadence.warmup_steps:
                self.learn(tick)
        except Stopped:
            self.states = [state for state, _ in bookmarks]
            self.replays = list(map(trainer.rewind, self.replays, [old for _, old in bookmarks]))
            self._stopped_games = games
            raise
        return [row | losses for row, losses in zip(rows, self._report_updates(), strict=True)]

    def collect(self, tick: Tick = lambda share: None) -> list[Row]:
        """Play one iteration into replay, and report the games that ended in it."""
        trainer, keys, update_keys = self._trainer, self._keys("act"), self._keys("update")
        steps: list[list[Tree]] = [[] for _ in keys]
        for time in range(trainer.cadence.rollout_steps):
            seen = self.obs
            chosen = list(map(trainer.act, self.states, seen, keys, repeat(time)))
            actions = trainer.batching.join([action for action, _ in chosen])
            tick(time / trainer.cadence.rollout_steps if trainer.cadence.interleaved else 0)
            if count := len(numbers := self._updates_during(time)):
                self._update(trainer.learn_some, count, update_keys, repeat(numbers))
            now = self._games.step(actions)
            results: list[TimeStep] = self._split(now)
            for pack, ((action, extras), result) in enumerate(zip(chosen, results, strict=True)):
                self.replays[pack] = trainer.add(self.replays[pack], action, result)
                outcome = {k: getattr(result, k) for k in ("reward", "terminated", "truncated")}
                steps[pack].append(
                    outcome | {"obs": seen[pack], "action": action, "extras": extras}
                )
            self.obs = [result.obs for result in results]
        self.states = list(
            map(trainer.observe, self.states, steps, self.obs, self._keys("observe"))
        )
        self._step += trainer.steps_per_iteration
        return self._games.report("explore")

    def learn(self, tick: Tick = lambda share: None) -> None:
        """A whole iteration's updates, from what replay holds."""
        trainer, cadence, keys = self._trainer, self._trainer.cadence, self._keys("update")
        if (count := cadence.updates_per_call) is None:
            self._update(trainer.learn, cadence.updates, keys)
            return
        for numbers in np.arange(cadence.updates, dtype=np.int32).reshape(-1, count):
            tick(numbers[0].item() / cadence.updates)
            self._update(trainer.learn_some, count, keys, repeat(numbers))
            jax.block_until_ready(self._metrics[-1])

    def snapshot(self, index: int) -> Named:
        games = (self._stopped_games or self._games.snapshot())[index]
        fetch, replay = self._trainer.batching.fetch, self._trainer.replay
        written = fetch([held.written for held in self.replays], index)
        filled = int(written.max())
        frames = fetch([held.rows.obs for held in self.replays], index, filled * replay.num_envs)
        rows = fetch([held.rows._replace(obs=None) for held in self.replays], index, filled)
        saved = ReplayState(unflatten_frames(replay, rows._replace(obs=frames)), written)
        return to_named({"agent": fetch(self.states, index), "replay": saved, "games": games})

    def weights(self, index: int) -> Named:
        policies = list(map(self._trainer.policy_of, self.states))
        return to_named(self._trainer.batching.fetch(policies, index))

    def _updates_during(self, time: int) -> NDArray[np.int32]:
        cadence, step = self._trainer.cadence, self._step + time * self._trainer.replay.num_envs
        if not cadence.interleaved or step < max(cadence.warmup_steps, 1):
            return np.zeros(0, np.int32)
        return cadence.updates_during(time)

    def _update(self, learn: Callable[..., Tree], count: int, *arguments: Iterable[Any]) -> None:
        """Queue `count` updates on the device, and do not wait for them."""
        results = list(map(learn, self.states, self.replays, *arguments))
        self.states = [state for state, _ in results]
        self._metrics.append((count, [metrics for _, metrics in results]))

    def _report_updates(self) -> list[Row]:
        if not self._metrics:
            return [{} for _ in self._seeds]
        norms = list(map(self._trainer.weight_norm, self.states))
        counts, calls = zip(*self._metrics, strict=True)
        calls, norms = jax.device_get((calls, norms))
        self._metrics = []
        means = jax.tree.map(lambda *values: np.average(values, 0, counts), *calls)
        packs = [mean | norm for mean, norm in zip(means, norms, strict=True)]
        return list(map(metrics_row, self._trainer.batching.unpack(packs)))

    def _keys(self, purpose: str) -> list[Array]:
        return self._trainer.batching.pack([key_for(s, purpose, self._step) for s in self._seeds])

    def _split(self, rows: Tree) -> list[Tree]:
        return self._trainer.batching.split(rows, len(self._seeds))


def _restore(trainer: ReplayTrainer, snapshot: Named) -> tuple[Tree, Tree, Named]:
    """Return the agent and replay on the device, and the games. Only filled rows were saved."""
    agent, replay = trainer.template
    filled = len(snapshot["replay.rows.acted"])
    rows = jax.eval_shape(partial(unflatten_frames, trainer.replay), replay.rows)
    short = jax.tree.map(lambda x: x.update(shape=(filled, *x.shape[1:])), rows)
    saved = from_named({"agent": agent, "replay": replay._replace(rows=short)}, snapshot)

    def upload(whole: jax.ShapeDtypeStruct, part: NDArray[Any]) -> Array:
        if part.shape[1:] != whole.shape[1:]:
            part = part.reshape(-1, *whole.shape[1:])  # replay holds its frames flattened
        gaps = [(0, size - held) for size, held in zip(whole.shape, part.shape, strict=True)]
        return jnp.array(np.pad(part, gaps) if part.shape != whole.shape else part)

    agent, replay = jax.tree.map(upload, trainer.template, (saved["agent"], saved["replay"]))
    return agent, replay, below(snapshot, "games")
