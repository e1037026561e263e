"""Uniform replay as pure functions. Donate the state, or every insert copies it.

Each environment writes its own ring of rows. A row holds one observation and what followed it, and
the next row holds the next observation, so each frame is stored once. A time limit takes one more
row, for the episode's last observation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped

from jaxrl_apdac.base.checks import check_arrays
from jaxrl_apdac.base.config import Range
from jaxrl_apdac.base.interface import InputError, TimeStep, Transition, Tree


class Rows(NamedTuple):
    """The columns of replay. All but `obs` have the leading axes (length, environment)."""

    obs: Tree
    """Each leaf is a table with one flattened frame on each line, the newest if it is a stack.

    Row `r` of environment `e` is on line `r * num_envs + e`. A TPU pads the last two axes of an
    array to whole tiles, so a short axis there, such as one channel, could multiply the memory.
    """
    action: Shaped[Array, "L N ..."]
    reward: Float[Array, "L N"]
    terminated: Bool[Array, "L N"]
    age: Int[Array, "L N"]
    """The number of steps since the episode began."""
    acted: Bool[Array, "L N"]
    """Whether a transition starts here."""


class ReplayState(NamedTuple):
    rows: Rows
    written: Int[Array, " N"]
    """How many rows each environment has ever written. The newest holds its observation now."""


@dataclass(frozen=True, kw_only=True)
class Replay:
    obs: Tree
    """The shapes and dtypes of one observation."""
    action: jax.ShapeDtypeStruct
    num_envs: int
    length: int
    """The rows for each environment. They must exceed the deepest stack plus `return_steps`."""
    depths: Tree = 1
    """For each leaf of `obs`, how many frames it stacks along its last axis, oldest first.

    One number stands for all leaves. An episode must open with its first frame repeated.
    """
    return_steps: int = 1
    """How many steps a transition spans, unless its episode terminates sooner.

    No transition starts so near a time limit that it would be cut short, so one discount fits all.
    """

    def __post_init__(self) -> None:
        Range(1).check("num_envs", self.num_envs)
        Range(1).check("return_steps", self.return_steps)
        Range(max(jax.tree.leaves(self.depths)) + self.return_steps + 1).check(
            "length", self.length
        )
        object.__setattr__(self, "depths", jax.tree.broadcast(self.depths, self.obs))

    def init(self) -> ReplayState:
        def blank(dtype: jax.typing.DTypeLike, *shape: int) -> Array:
            return jnp.zeros((self.length, self.num_envs, *shape), dtype)

        def table(frame: jax.ShapeDtypeStruct) -> Array:
            width = math.prod(frame.shape)
            lines = self.length * self.num_envs
            return jnp.zeros((lines,) if width == 1 else (lines, width), frame.dtype)

        obs = jax.tree.map(table, _frame_shapes(self))
        action = blank(self.action.dtype, *self.action.shape)
        rows = Rows(obs, action, blank(jnp.float32), blank(bool), blank(jnp.int32), blank(bool))
        return ReplayState(rows, jnp.zeros(self.num_envs, jnp.int32))

    def begin(self, state: ReplayState, obs: Tree, where: Array | None = None) -> ReplayState:
        """Open new episodes, in all environments by default. Nothing joins them to the old."""
        chosen = jnp.ones(self.num_envs, bool) if where is None else where
        return self._append(state, obs, jnp.zeros_like(state.written), chosen)

    def add(self, state: ReplayState, action: Array, step: TimeStep) -> ReplayState:
        """Record what followed each environment's current observation.

        Without `final_obs`, a step that ends at a time limit is left out.
        """
        if jnp.shape(action) != (shape := (self.num_envs, *self.action.shape)):
            raise InputError(f"actions must have shape {shape}, got {jnp.shape(action)}")
        rows, here = state.rows, ((state.written - 1) % self.length, jnp.arange(self.num_envs))
        age, truncated = rows.age[here] + 1, jnp.asarray(step.truncated)
        usable = step.terminated | ~truncated if step.final_obs is None else True
        rows = rows._replace(
            action=rows.action.at[here].set(jnp.asarray(action, self.action.dtype)),
            reward=rows.reward.at[here].set(jnp.asarray(step.reward, jnp.float32)),
            terminated=rows.terminated.at[here].set(step.terminated),
            acted=rows.acted.at[here].set(usable),
        )
        state = state._replace(rows=rows)
        if step.final_obs is not None:
            state = self._append(state, step.final_obs, age, truncated)
        age = jnp.where(truncated | step.terminated, 0, age)
        return self._append(state, step.obs, age, jnp.ones_like(truncated))

    def sample(
        self, state: ReplayState, key: Array, size: int, envs: range | None = None
    ) -> Transition:
        """Draw transitions uniformly with replacement, from all environments by default.

        Replay must hold at least one transition.
        """
        return self.sampler(state, envs or range(self.num_envs))(key, size)

    def sampler(self, state: ReplayState, envs: range) -> Callable[[Array, int], Transition]:
        """Return `sample` as a function of (key, size), so that the rows are counted only once."""
        totals = jnp.cumsum(self.whole(state)[:, envs.start : envs.stop].ravel())

        def sample(key: Array, size: int) -> Transition:
            ranks = jax.random.randint(key, (size,), 0, totals[-1])
            row, env = jnp.divmod(jnp.searchsorted(totals, ranks, side="right"), len(envs))
            return self._transitions(state.rows, row, envs.start + env)

        return sample

    def whole(self, state: ReplayState) -> Bool[Array, "L N"]:
        """Mark the rows that start a transition whose frames and steps are all held."""
        older = (jnp.arange(self.length)[:, None] - state.written[None]) % self.length
        needed = jnp.minimum(state.rows.age, max(jax.tree.leaves(self.depths)) - 1)
        complete = state.rows.acted
        for _ in range(self.return_steps - 1):
            complete = state.rows.acted & (state.rows.terminated | jnp.roll(complete, -1, axis=0))
        return complete & (needed <= older)

    def _transitions(self, rows: Rows, row: Array, env: Array) -> Transition:
        reward, terminated = rows.reward[row, env], rows.terminated[row, env]
        if self.return_steps > 1:
            span = (row[:, None] + jnp.arange(self.return_steps)) % self.length, env[:, None]
            ends = rows.terminated[span]
            ended_before = jnp.cumsum(ends, axis=1) > ends
            reward, terminated = jnp.where(ended_before, 0, rows.reward[span]), ends.any(axis=1)
        following = jnp.where(terminated, row, (row + self.return_steps) % self.length)
        obs, next_obs = self._read(rows, row, env), self._read(rows, following, env)
        return Transition(obs, rows.action[row, env], reward, terminated, next_obs)

    def _read(self, rows: Rows, row: Array, env: Array) -> Tree:
        def stack(table: Array, frame: jax.ShapeDtypeStruct, depth: int) -> Array:
            lags = [jnp.minimum(lag, rows.age[row, env]) for lag in reversed(range(depth))]
            lines = [(row - lag) % self.length * self.num_envs + env for lag in lags]
            return jnp.concatenate([table[x].reshape(len(x), *frame.shape) for x in lines], -1)

        return jax.tree.map(stack, rows.obs, _frame_shapes(self), self.depths)

    def _append(self, state: ReplayState, obs: Tree, age: Array, chosen: Array) -> ReplayState:
        check_arrays("obs", obs, self.obs, self.num_envs)
        obs = {name: obs[name] for name in self.obs} if isinstance(self.obs, dict) else obs
        # A row past the end drops the write.
        row = jnp.where(chosen, state.written % self.length, self.length)

        def write(column: Array, values: Array | bool) -> Array:
            return column.at[row, jnp.arange(self.num_envs)].set(
                jnp.asarray(values, column.dtype), mode="drop"
            )

        def write_frames(table: Array, frames: Array) -> Array:
            # If XLA fuses the reshape with its neighbours, a CPU copies the frames byte by byte.
            apart: Callable[[Array], Array] = jax.lax.optimization_barrier
            frames = apart(jnp.asarray(frames, table.dtype))
            flat = apart(frames.reshape(self.num_envs, *table.shape[1:]))
            return table.at[row * self.num_envs + jnp.arange(self.num_envs)].set(flat, mode="drop")

        rows = state.rows._replace(
            obs=jax.tree.map(write_frames, state.rows.obs, self._newest(obs)),
            age=write(state.rows.age, age),
            acted=write(state.rows.acted, False),
        )
        return ReplayState(rows, state.written + chosen)

    def _newest(self, obs: Tree) -> Tree:
        return jax.tree.map(
            lambda x, depth: x[..., -(x.shape[-1] // depth) :] if depth > 1 else x, obs, self.depths
        )


def unflatten_frames(replay: Replay, rows: Rows) -> Rows:
    """Give `rows.obs` the axes (length, environment, *frame), which checkpoints store."""

    def unflatten(table: Array, frame: jax.ShapeDtypeStruct) -> Array:
        return table.reshape(len(table) // replay.num_envs, replay.num_envs, *frame.shape)

    return rows._replace(obs=jax.tree.map(unflatten, rows.obs, _frame_shapes(replay)))


def _frame_shapes(replay: Replay) -> Tree:
    """Return the shapes and dtypes of what is stored of one observation."""

    def newest(leaf: jax.ShapeDtypeStruct, depth: int) -> jax.ShapeDtypeStruct:
        shape = (*leaf.shape[:-1], leaf.shape[-1] // depth) if depth > 1 else leaf.shape
        return jax.ShapeDtypeStruct(shape, leaf.dtype)

    return jax.tree.map(newest, replay.obs, replay.depths)
