"""A wrapper of EnvPool that resets within the last step, and refuses input that would crash it."""

from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import InputError


class PoolStep(NamedTuple):
    """The result of a step, with one row for each environment that was stepped."""

    obs: NDArray[np.uint8]
    reward: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    info: dict[str, NDArray[Any]]
    """The requested entries of EnvPool's info. After an episode ends, they describe the next."""
    final_obs: NDArray[np.uint8] | None = None
    """`obs` as it was before any reset. It is set only with `keep_final`, at a time limit."""


def checked_choices(actions: Any, count: int, choices: int) -> NDArray[np.int32]:
    """Check that each environment has one valid action. An emulator would abort or ignore it."""
    given = np.asarray(actions)
    if given.shape != (count,) or given.dtype.kind not in "iu":
        raise InputError(
            f"actions must be integers of shape {(count,)}, "
            f"got {given.dtype} of shape {given.shape}"
        )
    if given.min() < 0 or given.max() >= choices:
        raise InputError(
            f"actions must be from 0 to {choices - 1}, got {given.min()} to {given.max()}"
        )
    return given.astype(np.int32)


class Pool:
    def __init__(
        self,
        task: str,
        info: tuple[str, ...],
        num_envs: int,
        threads: int,
        *,
        keep_final: bool = False,
        **options: Any,
    ) -> None:
        import envpool  # this takes seconds, so it waits until a game is played

        self._info, self._keep_final = info, keep_final
        self._pool = envpool.make(
            task, "gymnasium", num_envs=num_envs, num_threads=min(threads, num_envs), **options
        )
        self._num_actions = int(self._pool.action_space.n)
        names = ("obs", "reward", "done", "trunc", *(f"info:{name}" for name in info))
        self._columns = itemgetter(*map(self._pool._state_keys.index, names))
        self.ids = np.arange(num_envs, dtype=np.int32)

    def reset(self, ids: NDArray[np.int32]) -> PoolStep:
        obs, info = self._pool.reset(ids)
        none_ended = np.zeros(len(ids), bool)
        wanted = {name: info[name] for name in self._info}
        return PoolStep(obs, np.zeros(len(ids), np.float32), none_ended, none_ended, wanted)

    def check(self, actions: Any) -> NDArray[np.int32]:
        return checked_choices(actions, len(self.ids), self._num_actions)

    def step(self, actions: NDArray[np.int32], ids: NDArray[np.int32]) -> PoolStep:
        obs, reward, done, truncated, *info = self._simulate(actions, ids)
        final = obs.copy() if self._keep_final and truncated.any() else None
        if (ended := (done | truncated).nonzero()[0]).size:
            # EnvPool spends the step after an end on the reset, and discards its action.
            discarded = np.zeros(len(ended), np.int32)
            obs[ended], _, _, _, *first_info = self._simulate(discarded, ids[ended])
            for column, first in zip(info, first_info, strict=True):
                column[ended] = first
        wanted = dict(zip(self._info, info, strict=True))
        return PoolStep(obs, reward, done & ~truncated, truncated, wanted, final)

    def step_all(self, actions: Any, active: NDArray[np.bool_] | None) -> PoolStep:
        """Check the actions and step the `active` environments. The other rows are zeros."""
        actions = self.check(actions)
        if active is None or active.all():
            return self.step(actions, self.ids)

        def with_zero_rows(part: NDArray[Any]) -> NDArray[Any]:
            whole = np.zeros((len(active), *part.shape[1:]), part.dtype)
            whole[active] = part
            return whole

        rows: PoolStep = jax.tree.map(with_zero_rows, self.step(actions[active], self.ids[active]))
        return rows

    def send(self, actions: NDArray[np.int32], ids: NDArray[np.int32]) -> None:
        """Call EnvPool's C++ directly. Its Python `step` rebuilds every entry of the result."""
        self._pool._send([ids, ids, actions])  # environments, players and actions

    def receive(self) -> list[NDArray[Any]]:
        """The frames, rewards, ends, time limits and info that follow, without any reset."""
        return list(self._columns(self._pool._recv()))

    def _simulate(self, actions: NDArray[np.int32], ids: NDArray[np.int32]) -> list[NDArray[Any]]:
        self.send(actions, ids)
        return self.receive()
