"""Collects a rollout with each seed's current weights, and learns from it once."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from time import sleep
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.base.checks import refuse_taken_metrics
from jaxrl_apdac.base.interface import (
    Agent,
    Extras,
    LevelChooser,
    MakeEnv,
    Metrics,
    Rollout,
    Stages,
    TimeStep,
    Tree,
)
from jaxrl_apdac.networks.own_act import arguments_read
from jaxrl_apdac.ops.trees import Named, below, from_named, to_named
from jaxrl_apdac.runs.records import Row
from jaxrl_apdac.training.curriculum import Curriculum
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.games import BOOKKEEPING, Games
from jaxrl_apdac.training.metrics import TRAINERS_METRICS, metrics_row, weight_norm
from jaxrl_apdac.training.seeds import jit_init, key_for
from jaxrl_apdac.training.status import Stopped, Tick

_SECONDS_TO_HEAR_A_SIGNAL = 0.5
_ACTING_SHARE = 0.25  # of an iteration's work; only the progress display depends on it


class RolloutTrainer:
    """A `Trainer`: an agent's compiled functions, shared by all groups of seeds."""

    def __init__(
        self,
        agent: Agent[Any, Rollout],
        policy_of: Callable[[Any], Tree],
        make_env: MakeEnv,
        shape: tuple[int, int],
        execution: Execution,
        *,
        bootstraps: bool = False,
        kept_rollouts: int = 0,
        chooser: LevelChooser | None = None,
    ) -> None:
        """`policy_of` picks a state's deployable weights; `shape` is (steps, environments).

        With `bootstraps`, a rollout's extras hold the `final_value` at each time limit. With a
        `chooser`, `make_env` also takes a function `choose`, from a row to its next level.
        """
        self.bootstraps, self.kept_rollouts, self.chooser = bootstraps, kept_rollouts, chooser
        self.agent, self.policy_of, self.make_env, self.execution = (
            agent,
            policy_of,
            make_env,
            execution,
        )
        self.length, self.num_envs = shape
        self.steps_per_iteration = self.length * self.num_envs
        self.init = jit_init(agent.init)
        self.template = self.init.eval_shape(key_for(0, "init"))

        self._choose = jax.jit(partial(agent.act, explore=True))
        self.value = execution.acting.jit(lambda *step: self._choose(*step)[1]["value"])
        self.new_buffer = execution.acting.jit(self._new_buffer)
        self.act = execution.acting.jit(self._act, donate=0)
        """It takes the leaves of the state, and `acting_leaves` picks those that it needs."""
        self._is_read: list[bool] = []

        update = Stages[Any, Rollout](agent.update, (), lambda result: result)
        if isinstance(agent.update, Stages):
            update = agent.update
        self.begin = execution.learning.jit(partial(self._observe_and_begin, update))
        self.steps = [
            execution.learning.jit(partial(_step, phase.step), donate=0, shared=2)
            for phase in update.phases
        ]
        self.end = execution.learning.jit(partial(self._check_and_end, update))

    def start(
        self,
        seeds: Sequence[int],
        step: int,
        snapshots: Iterable[Named] | None,
        *,
        fresh_games: bool,
        tick: Tick,
    ) -> "_Collector":
        saved = None if snapshots is None else list(snapshots)
        return _Collector(self, seeds, step, saved, fresh_games, tick)

    def restore_state(self, snapshot: Named) -> Tree:
        return from_named({"agent": self.template}, snapshot)["agent"]

    def weights(self, snapshot: Named) -> Named:
        return to_named(self.policy_of(self.restore_state(snapshot)))

    def acting_leaves(self, state: Tree, obs: Tree) -> list[Array | None]:
        """List a pack's leaves, with None for those that acting never reads, such as Adam's.

        Every array that is handed to a compiled call costs the host time, even an unused one.
        """
        if not self._is_read:
            seed_axes = int(self.execution.acting.mode == "vmap")
            rows = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[seed_axes:], x.dtype), obs)
            key = jax.eval_shape(lambda: key_for(0, "act"))
            read = arguments_read(self._choose, self.template, rows, key)
            self._is_read = jax.tree.leaves(read[0])
        leaves = jax.tree.leaves(state)
        return [x if read else None for x, read in zip(leaves, self._is_read, strict=True)]

    def learn(
        self, states: Sequence[Tree], rollouts: Sequence[Rollout], keys: Sequence[Array], tick: Tick
    ) -> list[tuple[Tree, Metrics]]:
        """One update for each seed. `states` stay valid, in case `tick` abandons it."""
        batching, results = self.execution.learning, []
        packs = batching.pack(list(zip(states, rollouts, keys, strict=True)))
        for number, (state, rollout, key) in enumerate(packs):
            work, lengths = self.begin(state, rollout, key)
            # Seeds in a pack have had equally many updates, so their phases are equally long.
            pieces = [
                (step, i)
                for step, length in zip(self.steps, jax.device_get(lengths), strict=True)
                for i in range(length.max())
            ]
            running = None
            for done, (step, i) in enumerate(pieces):
                tick((number + done / len(pieces)) / len(packs))
                work, queued = step(work, rollout, i)
                # Staying one piece ahead keeps the device busy and its queue short.
                jax.block_until_ready(running)
                running = queued
            results.append(self.end(work))
        return batching.unpack(results)

    def _new_buffer(self, state: Tree, obs: Tree, key: Array) -> Tree:
        row = (obs, *self._choose(state, obs, key))
        rows = jax.tree.map(lambda x: jnp.zeros((self.length, *x.shape), x.dtype), row)
        return jnp.int32(0), rows

    def _act(
        self, buffer: Tree, leaves: Sequence[Array | None], obs: Tree, key: Array
    ) -> tuple[Tree, Array]:
        """Choose actions, and keep on the device all that learning needs of this step."""
        time, rows = buffer
        shapes, structure = jax.tree.flatten(self.template)
        filled = [
            jnp.zeros_like(shape) if leaf is None else leaf
            for leaf, shape in zip(leaves, shapes, strict=True)
        ]
        state = jax.tree.unflatten(structure, filled)
        action, extras = self._choose(state, obs, jax.random.fold_in(key, time))
        rows = jax.tree.map(lambda rows, x: rows.at[time].set(x), rows, (obs, action, extras))
        return (time + 1, rows), action

    def _observe_and_begin(
        self, update: Stages[Any, Rollout], state: Tree, rollout: Rollout, key: Array
    ) -> tuple[Tree, list[Array]]:
        observe_key, update_key = jax.random.split(key)
        work = update.begin(self.agent.observe(state, rollout, observe_key), rollout, update_key)
        return work, [phase.length(work) for phase in update.phases]

    def _check_and_end(self, update: Stages[Any, Rollout], work: Tree) -> tuple[Tree, Metrics]:
        """The norm also shows weights that the very last step made NaN."""
        state, metrics = update.end(work)
        refuse_taken_metrics(metrics, TRAINERS_METRICS)
        return state, metrics | {"weight_norm": weight_norm(self.policy_of(state))}


def _step(step: Callable[..., Tree], work: Tree, rollout: Rollout, i: Array) -> tuple[Tree, Array]:
    """The second result outlives the donation of the first, so it can be waited for."""
    return step(work, rollout, i), i + 1


@partial(jax.jit, donate_argnums=0)
def _keep(kept: Tree, obs: Tree, place: int) -> Tree:
    return jax.tree.map(lambda rows, x: rows.at[place].set(x), kept, obs)


class _Collector:
    def __init__(
        self,
        trainer: RolloutTrainer,
        seeds: Sequence[int],
        step: int,
        snapshots: Sequence[Named] | None,
        fresh_games: bool,
        tick: Tick,
    ) -> None:
        self._trainer, self._seeds, self._step = trainer, seeds, step
        if snapshots is None:
            self._states = [trainer.init(key_for(seed, "init")) for seed in seeds]
        else:
            self._states = jax.device_put(list(map(trainer.restore_state, snapshots)))

        saved = None if snapshots is None or fresh_games else list(map(_saved_games, snapshots))
        make_env, self._curriculum = trainer.make_env, None
        if trainer.chooser:
            self._curriculum = Curriculum(trainer.chooser, seeds, trainer.num_envs, step, snapshots)
            make_env = partial(make_env, choose=self._curriculum.choose)
        self._games = Games(make_env, seeds, trainer.num_envs, step, saved, tick)
        self._obs = self._split(self._games.now.obs)
        # Taken between iterations, so that one abandoned midway leaves nothing behind.
        self._bookmark = self._snapshot_games()

        # These lie outside the agent's state, of which there are three copies during an update.
        self._kept_obs: list[Tree] = [None] * len(seeds)
        if trainer.kept_rollouts:
            axes = trainer.kept_rollouts, trainer.length, trainer.num_envs
            shapes = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((*axes, *x.shape[1:]), x.dtype), self._games.now.obs
            )
            self._kept_obs = [jax.tree.map(jnp.zeros_like, shapes) for _ in seeds if not snapshots]
            for snapshot in snapshots or ():
                kept = from_named({"kept_obs": shapes}, snapshot)["kept_obs"]
                self._kept_obs.append(jax.tree.map(jnp.array, kept))

    def advance(self, tick: Tick) -> list[Row]:
        try:
            rollouts, played = self.collect(lambda share: tick(share * _ACTING_SHARE))
        except Stopped:
            raise
        except Exception:
            # Ctrl-C and schedulers also end an environment's own processes. If that is why it
            # failed, `tick` raises `Stopped`, and the seeds are saved.
            sleep(_SECONDS_TO_HEAR_A_SIGNAL)
            tick(0)
            raise
        if count := self._trainer.kept_rollouts:
            # If this iteration is abandoned, the one in its place writes the same entry.
            place = self._step // self._trainer.steps_per_iteration % count
            for index, rollout in enumerate(rollouts):
                self._kept_obs[index] = _keep(self._kept_obs[index], rollout.obs, place)
                rollouts[index] = rollout._replace(kept_obs=self._kept_obs[index])
        results = self._trainer.learn(
            self._states,
            rollouts,
            [key_for(seed, "update", self._step) for seed in self._seeds],
            lambda share: tick(_ACTING_SHARE + share * (1 - _ACTING_SHARE)),
        )
        metrics = jax.device_get([metrics for _, metrics in results])
        self._states, self._bookmark = [state for state, _ in results], self._snapshot_games()
        self._step += self._trainer.steps_per_iteration
        return [row | metrics_row(terms) for row, terms in zip(played, metrics, strict=True)]

    def collect(self, tick: Tick) -> tuple[list[Rollout], list[Row]]:
        """Each seed's next rollout, and a report of the episodes that ended in it."""
        trainer, batching = self._trainer, self._trainer.execution.acting
        states = batching.pack(self._states)
        keys = batching.pack([key_for(seed, "act", self._step) for seed in self._seeds])
        buffers = list(map(trainer.new_buffer, states, self._obs, keys))
        leaves, outcomes = list(map(trainer.acting_leaves, states, self._obs)), []
        if self._curriculum:
            self._curriculum.begin_iteration(self._step)
        for time in range(trainer.length):
            tick(time / trainer.length)
            results = list(map(trainer.act, buffers, leaves, self._obs, keys))
            buffers = [buffer for buffer, _ in results]
            info = self._games.now.info
            now = self._games.step(batching.join([action for _, action in results]))
            if trainer.bootstraps:
                info = {**info, "final_value": self._final_values(now, states, keys)}
            outcomes.append((now.reward, now.terminated, now.truncated, info))
            self._obs = self._split(now.obs)

        by_seed = jax.tree.map(
            lambda *steps: np.split(np.stack(steps), len(self._seeds), 1), *outcomes
        )
        played = batching.unpack(
            [(rows, obs) for (_, rows), obs in zip(buffers, self._obs, strict=True)]
        )
        rollouts = []
        for index, ((obs, action, extras), last_obs) in enumerate(played):
            reward, terminated, truncated = (column[index] for column in by_seed[:3])
            tags: Extras = {name: column[index] for name, column in by_seed[3].items()}
            rollouts.append(
                Rollout(obs, action, reward, terminated, truncated, extras | tags, last_obs)
            )
        if self._curriculum:
            last_values = batching.unpack(list(map(trainer.value, states, self._obs, keys)))
            self._curriculum.update(rollouts, last_values)
        return jax.device_put(rollouts), self._games.report("train")

    def _final_values(self, now: TimeStep, states: list[Tree], keys: list[Array]) -> NDArray[Any]:
        """The value of the last frame of each episode that a time limit has just cut short."""
        if now.final_obs is None or not now.truncated.any():
            return np.zeros(len(now.reward), np.float32)
        values = list(map(self._trainer.value, states, self._split(now.final_obs), keys))
        return np.where(now.truncated, self._trainer.execution.acting.join(values), np.float32(0))

    def snapshot(self, index: int) -> Named:
        # A copy, since the next iteration writes into those frames while they are being saved.
        kept_obs = jax.tree.map(jnp.copy, self._kept_obs[index])
        return (
            to_named({"agent": self._states[index], "kept_obs": kept_obs}) | self._bookmark[index]
        )

    def _snapshot_games(self) -> list[Named]:
        games = [
            {name if name in BOOKKEEPING else f"env.{name}": x for name, x in arrays.items()}
            for arrays in self._games.snapshot()
        ]
        return (
            list(map(operator.or_, games, self._curriculum.snapshot()))
            if self._curriculum
            else games
        )

    def weights(self, index: int) -> Named:
        return to_named(self._trainer.policy_of(self._states[index]))

    def _split(self, obs: Tree) -> list[Tree]:
        """Frames stay on the host: a compiled call uploads them for less than `device_put`."""
        return self._trainer.execution.acting.split(obs, len(self._seeds))


def _saved_games(snapshot: Named) -> Named:
    return {name: snapshot[name] for name in BOOKKEEPING if name in snapshot} | below(
        snapshot, "env"
    )
