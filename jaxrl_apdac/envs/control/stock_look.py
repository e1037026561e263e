"""Frames from MuJoCo's own renderer, with a model's own textures, lights and shadows."""

import copy
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.raycast.scene import Camera, Geoms


class StockScene(NamedTuple):
    """What MuJoCo draws for a task."""

    model: Callable[[], Any]
    """Gives a `mujoco.MjModel` with the task's joints and mocap bodies, and with its materials."""
    dress: Callable[[Any, Any, Geoms], None] = lambda model, data, geoms: None
    """Changes the model and its data to show what else the ray-caster draws in this episode."""


class StockRenderer:
    """It is used on the thread that made it."""

    def __init__(self, scene: StockScene, side: int) -> None:
        import mujoco

        self._dress, self._model = scene.dress, copy.copy(scene.model())
        self._model.vis.global_.offwidth = self._model.vis.global_.offheight = side
        self._data = mujoco.MjData(self._model)
        try:
            self._renderer = mujoco.Renderer(self._model, side, side)
        except Exception as error:  # Each of OpenGL's loaders fails in its own way.
            raise InputError(
                "the set mujoco needs OpenGL. Without a display, set MUJOCO_GL=egl, and without a "
                "GPU also install Mesa, as with `apt install libegl1 libgl1-mesa-dri`. MuJoCo "
                f"said: {error}"
            ) from error
        weakref.finalize(self, self._renderer.close)

    def draw(
        self, rows: NDArray[np.bool_], batch: Any, geoms: Geoms, cameras: Camera
    ) -> NDArray[np.uint8]:
        """Draw the `rows` of a `mujoco.batch.Batch`, each with its ray-caster's camera."""
        import mujoco

        model, data, renderer = self._model, self._data, self._renderer
        images = np.zeros((len(rows), renderer.height, renderer.width, 3), np.uint8)
        for row in np.flatnonzero(rows):
            own, camera = jax.tree.map(lambda x, row=row: x[row], (geoms, cameras))
            for field in ("qpos", "mocap_pos", "mocap_quat"):
                getattr(data, field)[:] = getattr(batch, field)[row]
            self._dress(model, data, own)
            mujoco.mj_fwdPosition(model, data)
            renderer.update_scene(data)
            self._aim(camera)
            renderer.render(out=images[row])
        return images

    def _aim(self, camera: Camera) -> None:
        half, scene = np.tan(np.deg2rad(camera.fovy) / 2), self._renderer.scene
        window = (-half, half, -half, half) if camera.window is None else camera.window
        forward = -camera.rotation[:, 2]
        for eye in scene.camera:
            eye.pos, eye.forward, eye.up = camera.position, forward, camera.rotation[:, 1]
            left, right, eye.frustum_bottom, eye.frustum_top = np.multiply(window, eye.frustum_near)
            eye.frustum_center, eye.frustum_width = (left + right) / 2, (right - left) / 2
        for light in scene.lights[: scene.nlight]:
            if light.headlight:
                light.pos, light.dir = camera.position, forward
