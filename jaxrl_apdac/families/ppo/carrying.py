"""Passing an agent's carry from step to step, so that no trainer or evaluator need know of it.

The carry travels out behind the action and comes back beside the next frame. So it is saved with
the games, follows its episode through an evaluation, and is at hand for each frame of a film.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import (
    Agent,
    Extras,
    InputError,
    MakeEnv,
    Phase,
    Rollout,
    Stages,
    TimeStep,
    Tree,
    VectorEnv,
)


class Seen(NamedTuple):
    frames: Any
    carry: Any


def shape_seen(frame: jax.ShapeDtypeStruct, size: int) -> Tree:
    return Seen(frame, jax.ShapeDtypeStruct((size,), np.float32)) if size else frame


def carrying_games(make_env: MakeEnv, size: int) -> MakeEnv:
    if not size:
        return make_env
    return lambda streams, **more: _Carrying(make_env(streams, **more), (len(streams), size))


def carrying_policy(
    step: Callable[[Tree, Array, Array, Array], tuple[Array, Array]],
) -> Callable[[Tree, Seen, Array], Array]:
    return lambda weights, seen, key: _packed(*step(weights, seen.frames, key, seen.carry))


def carrying_agent(agent: Agent[Any, Rollout]) -> Agent[Any, Rollout]:
    arguments = inspect.signature(agent.act).parameters.values()
    if not any(x.name == "carry" or x.kind is x.VAR_KEYWORD for x in arguments):
        raise InputError("the network has memory, so your act must take and pass on `carry=None`")

    def act(state: Tree, obs: Seen, key: Array, *, explore: bool) -> tuple[Array, Extras]:
        act = partial(agent.act, carry=obs.carry)  # type: ignore[call-arg]
        action, extras = act(state, obs.frames, key, explore=explore)
        return _packed(action, extras["carry"]), extras

    update: Any = agent.update
    if isinstance(update, Stages):
        phases = tuple(Phase(x.length, _unpacking(x.step)) for x in update.phases)
        update = replace(update, begin=_unpacking(update.begin), phases=phases)
    else:
        update = _unpacking(update)
    return Agent(agent.init, act, _unpacking(agent.observe), update)


def _packed(action: Array, carry: Array) -> Array:
    return jnp.concatenate([action[:, None].astype(jnp.float32), carry], 1)


def _unpacking[Result](function: Callable[[Tree, Rollout, Array], Result]) -> Callable[..., Result]:
    def call(first: Tree, rollout: Rollout, last: Array) -> Result:
        plain = rollout._replace(
            obs=rollout.obs.frames,
            action=rollout.action[..., 0].astype(jnp.int32),
            last_obs=rollout.last_obs.frames,
            first_carry=rollout.obs.carry[0],
            kept_obs=rollout.kept_obs and rollout.kept_obs.frames,
        )
        return function(first, plain, last)

    return call


class _Carrying:
    def __init__(self, env: VectorEnv, shape: tuple[int, int]) -> None:
        self._env, self._carry = env, np.zeros(shape, np.float32)

    def reset(self) -> TimeStep:
        return self._with(self._env.reset(), self._carry)

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | None = None) -> TimeStep:
        return self._with(self._env.step(actions[:, 0].astype(np.int32), active), actions[:, 1:])

    def snapshot(self) -> dict[str, NDArray[Any]]:
        return self._env.snapshot() | {"carry": self._carry.copy()}

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        return self._with(self._env.restore(snapshot, progress), snapshot["carry"])

    def _with(self, step: TimeStep, carry: NDArray[np.float32]) -> TimeStep:
        self._carry = np.where((step.terminated | step.truncated)[:, None], np.float32(0), carry)
        final = None if step.final_obs is None else Seen(step.final_obs, carry)
        return step._replace(obs=Seen(step.obs, self._carry), final_obs=final)
