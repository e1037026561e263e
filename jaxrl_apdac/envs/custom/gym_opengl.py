"""Keeping the OpenGL contexts of Gymnasium's MuJoCo environments apart.

Such an environment assumes that it is alone in its process. It draws in whichever context is
current on the thread, and deletes that context's buffers when it is collected as garbage. Closing
it also ends GLFW for all the others. Either way, their frames are black from then on.
"""

import threading
from collections.abc import Iterator
from typing import Any

import gymnasium

type Env = gymnasium.Env[Any, Any]

_never_collected: list[Any] = []


def with_own_context(env: Env) -> Env:
    """Wrap an environment if it has a MuJoCo renderer anywhere inside."""
    renderers = list(_renderers(env, set()))
    return _OwnContext(env, renderers) if renderers else env


def _renderers(env: Env, seen: set[int]) -> Iterator[Any]:
    seen.add(id(env))
    for name, part in vars(env).items():
        if name == "mujoco_renderer" and hasattr(part, "viewer"):
            yield part
        elif isinstance(part, gymnasium.Env) and id(part) not in seen:
            yield from _renderers(part, seen)


class _OwnContext(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, renderers: list[Any]) -> None:
        super().__init__(env)
        self._renderers, self._thread = renderers, threading.current_thread()

    def reset(self, **arguments: Any) -> Any:
        self._make_current()
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        self._make_current()
        return self.env.step(action)

    def close(self) -> None:
        # A renderer that lists no viewers closes none, and so leaves GLFW running.
        viewers = {renderer.viewer for renderer in self._renderers} - {None}
        for listed in (getattr(renderer, "_viewers", {}) for renderer in self._renderers):
            viewers.update(listed.values())
            listed.clear()
        self.env.close()
        for renderer in self._renderers:
            renderer.viewer = None
        if threading.current_thread() is not self._thread:
            # The contexts may still belong to the other thread, so they cannot be made current.
            _never_collected.extend(viewers)
            return
        while viewers:
            # This drops the last reference to the viewer while its own context is current.
            viewers.pop().make_context_current()

    def _make_current(self) -> None:
        for renderer in self._renderers:
            if renderer.viewer is not None:
                renderer.viewer.make_context_current()
