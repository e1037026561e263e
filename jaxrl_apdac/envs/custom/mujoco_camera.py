"""The camera for a user's MuJoCo scene, which is either the model's or an automatic one."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.control.drawing import Sector, random_look
from jaxrl_apdac.envs.control.physics import Data, Model
from jaxrl_apdac.envs.custom.mujoco_model import BALL, HINGE, Objects, find
from jaxrl_apdac.raycast.scene import Camera, Look

type Pose = tuple[NDArray[np.float64], NDArray[np.float64]]
"""A position and a flat rotation matrix."""

_HALF_VIEW = np.deg2rad(45 / 2)
_MARGIN = 1.1
_ANYWHERE = Sector(distance=(1, 1), elevation=(0, 90), azimuth=(0, 360))


class ModelCamera(NamedTuple):
    """A camera that the model defines, used without any randomisation."""

    number: int
    fovy: float
    window: NDArray[np.float32] | None
    """As in `Camera`, if the model gives a sensor and focal lengths."""

    @classmethod
    def of(cls, model: Model, name: str | None) -> "ModelCamera":
        camera = model.camera(0 if name is None else find(model, "camera", name))
        if model.cam_projection[camera.id]:
            raise InputError(
                f"camera {camera.name!r} must be perspective, not orthographic or fisheye"
            )
        window = None
        if (sensor := model.cam_sensorsize[camera.id]).all():
            focal, principal = np.split(model.cam_intrinsic[camera.id], 2)
            centre, half = principal * (1, -1) / focal, sensor / focal / 2
            window = np.column_stack([centre - half, centre + half]).ravel()
        return cls(camera.id, float(camera.fovy[0]), window)

    def pose(self, data: Data) -> Pose:
        return data.cam_xpos[self.number], data.cam_xmat[self.number]

    def camera_and_look(
        self, key: Array, geoms: int, position: Array, rotation: Array
    ) -> tuple[Camera, Look]:
        _, look = random_look(key, geoms, _ANYWHERE, position)
        # The light comes from behind the camera, so that visible surfaces are lit.
        light = rotation[:, 2] + look.light / 3
        window = None if self.window is None else jnp.asarray(self.window)
        return Camera(position, rotation, self.fovy, window), look._replace(light=light)


class Framing(NamedTuple):
    """A random camera that frames the objects' whole range, and follows the robot beyond it."""

    centre: NDArray[np.float64]
    sector: Sector
    robot: NDArray[np.intp]
    """The drawn geoms of the tree of bodies that the first actuator drives."""
    follow_distance: float
    """How far the mean of those geoms may go from the centre before the camera follows."""

    @classmethod
    def of(cls, model: Model, objects: Objects, starts: Iterable[Data]) -> "Framing":
        import mujoco

        geoms = objects.geoms[objects.labels > 0]
        rng, places, tree = np.random.default_rng(0), [], 0
        for data in starts:
            tree = model.dof_treeid[data.moment_colind[0] if data.moment_rownnz[0] else 0]
            for _ in range(8):
                places.append(data.geom_xpos[geoms])
                _randomise_joints(model, data, tree, rng)
                mujoco.mj_kinematics(model, data)
        points, sizes = np.array(places), model.geom_rbound[geoms]
        centre = (points.min(axis=(0, 1)) + points.max(axis=(0, 1))) / 2
        radius = (np.linalg.norm(points - centre, axis=2) + sizes).max()
        distance, view = float(_MARGIN * radius / np.sin(_HALF_VIEW)), model.vis.global_
        # MuJoCo's angles give the direction in which its default camera looks.
        elevation, azimuth = float(np.clip(-view.elevation, -80, 80)), view.azimuth + 180
        sector = Sector(
            (distance, 1.1 * distance), (elevation - 5, elevation + 5), (azimuth - 20, azimuth + 20)
        )
        driven = model.body_treeid[model.geom_bodyid[geoms]] == tree
        robot = driven if driven.any() else ~driven
        widest_stray = np.linalg.norm(points[:, robot].mean(axis=1) - centre, axis=1).max()
        return cls(centre, sector, geoms[robot], float(widest_stray + (_MARGIN - 1) * radius / 2))

    def pose(self, data: Data) -> Pose:
        """Return the pose of the point that the camera faces."""
        away = data.geom_xpos[self.robot].mean(axis=0) - self.centre
        beyond = 1 - self.follow_distance / max(np.linalg.norm(away), self.follow_distance)
        return self.centre + beyond * away, np.eye(3).ravel()

    def camera_and_look(
        self, key: Array, geoms: int, position: Array, rotation: Array
    ) -> tuple[Camera, Look]:
        return random_look(key, geoms, self.sector, position)


def _randomise_joints(model: Model, data: Data, robot: int, rng: np.random.Generator) -> None:
    """Put hinges, balls and the limited slides of the `robot` tree anywhere in their range.

    Other slides are left alone, because those of a pushed object often reach far off the scene.
    """
    for joint, (kind, address) in enumerate(zip(model.jnt_type, model.jnt_qposadr, strict=True)):
        limits: Any = model.jnt_range[joint] if model.jnt_limited[joint] else None
        in_robot = model.body_treeid[model.jnt_bodyid[joint]] == robot
        if kind == BALL:
            data.qpos[address : address + 4] = rng.normal(size=4)
        elif kind == HINGE or (in_robot and limits is not None):
            data.qpos[address] = rng.uniform(*((-np.pi, np.pi) if limits is None else limits))
