"""What can be put around any batch of environments: a stack of frames, and subprocesses."""

import multiprocessing
import resource
import signal
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import EnvSpec, MakeEnv, TimeStep, VectorEnv
from jaxrl_apdac.ops.trees import Named, joined_rows

_OPEN_FILES = 10_240


def stack_frames(make_env: MakeEnv, frames: int) -> MakeEnv:
    if frames == 1:
        return make_env
    return lambda streams, **more: _FrameStack(make_env(streams, **more), frames)


def stacked_spec(spec: EnvSpec, frames: int) -> EnvSpec:
    *size, channels = spec.obs.shape
    return spec._replace(obs=jax.ShapeDtypeStruct((*size, frames * channels), spec.obs.dtype))


class _FrameStack:
    """The newest frame's channels come last. An episode opens with its first frame repeated."""

    def __init__(self, env: VectorEnv, frames: int) -> None:
        self._env, self._count = env, frames
        self._stack: NDArray[np.uint8]

    def reset(self) -> TimeStep:
        step = self._env.reset()
        return self._stacked(step, np.tile(step.obs, self._count))

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | None = None) -> TimeStep:
        return self._stacked(self._env.step(actions, active), self._stack, active)

    def snapshot(self) -> Named:
        earlier = np.split(self._stack, self._count, -1)[:-1]
        return self._env.snapshot() | {"earlier_frames": np.stack(earlier, 1)}

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        step, earlier = self._env.restore(snapshot, progress), snapshot["earlier_frames"]
        return self._stacked(step, np.concatenate([step.obs, *earlier.swapaxes(0, 1)], -1))

    def _stacked(
        self, step: TimeStep, before: NDArray[np.uint8], active: NDArray[np.bool_] | None = None
    ) -> TimeStep:
        if active is None or active.all():
            self._stack = _pushed(before, step.obs)
        else:
            self._stack = np.zeros(before.shape, before.dtype)
            self._stack[active] = _pushed(before[active], step.obs[active])
        for row in np.flatnonzero(step.terminated | step.truncated):
            self._stack[row] = np.tile(step.obs[row], self._count)
        is_cut = step.final_obs is not None and step.truncated.any()
        final = _pushed(before, step.final_obs) if is_cut else None
        return step._replace(obs=self._stack, final_obs=final)


def _pushed(stack: NDArray[np.uint8], frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Drop the oldest frame and add this one.

    One straight copy moves all the kept channels. NumPy then writes a channel at a time several
    times as fast as a pixel at a time.
    """
    channels, pushed = frame.shape[-1], np.empty(stack.shape, stack.dtype)
    pushed.ravel()[:-channels] = stack.ravel()[channels:]
    for channel in range(-channels, 0):
        pushed[..., channel] = frame[..., channel]
    return pushed


class InProcesses:
    """A batch whose environments each have a process, and step on its main thread.

    Each of `makers` gives a batch of one. The processes end when this batch is dropped.
    """

    def __init__(self, makers: Sequence[Callable[[], VectorEnv]]) -> None:
        # A process takes three open files, and the usual soft limit is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:  # No limit is written as -1.
            raised = _OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        # Forking beside JAX's threads can hang. A server without threads imports all this once.
        multiprocessing.set_forkserver_preload(["__main__", __name__])
        self._workers = gymnasium.vector.AsyncVectorEnv(
            [partial(_Worker, make, row) for row, make in enumerate(makers)],
            shared_memory=False,
            context="forkserver",
        )
        self.close = weakref.finalize(self, self._workers.close)

    def reset(self) -> TimeStep:
        return self._time_step("reset")

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | None = None) -> TimeStep:
        return self._time_step("step", actions, active)

    def snapshot(self) -> Named:
        return joined_rows(self._workers.call("run", "snapshot"))

    def restore(
        self, snapshot: Mapping[str, NDArray[Any]], progress: Callable[[float], None]
    ) -> TimeStep:
        return self._time_step("restore", dict(snapshot))

    def _time_step(self, method: str, *arrays: Any) -> TimeStep:
        rows = self._workers.call("run", method, *arrays)
        step: TimeStep = jax.tree.map(lambda *parts: np.concatenate(parts), *rows)
        return step


class _Worker(gymnasium.Env[Any, Any]):
    """Gymnasium makes one of these in the parent too, so the game waits for the first call."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, make: Callable[[], VectorEnv], row: int) -> None:
        self._make, self._row = make, slice(row, row + 1)
        self._batch: VectorEnv | None = None

    def run(self, method: str, *arrays: Any) -> Any:
        """Call a method of the batch, with this worker's row of each array."""
        if self._batch is None:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # The run saves before it stops.
            self._batch = self._make()
        own = jax.tree.map(lambda x: x[self._row], arrays)
        progress = [lambda share: None] if method == "restore" else []
        return getattr(self._batch, method)(*own, *progress)

    def close(self) -> None:
        self._batch = None
