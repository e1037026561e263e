"""Position-controlled robots, simulated by MuJoCo and drawn by the ray-caster."""

import importlib.util
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.control.drawing import Painter, SceneBuilder
from jaxrl_apdac.envs.control.stock_look import StockScene
from jaxrl_apdac.envs.control.task import View
from jaxrl_apdac.envs.episodes import Clock, Frames, Rows, Snapshot
from jaxrl_apdac.ops.trees import map_rows

type Spec = Any
"""A `mujoco.MjSpec`."""
type Model = Any
"""A `mujoco.MjModel`."""
type Data = Any
"""A `mujoco.MjData`."""
type Batch = Any
"""A `mujoco.batch.Batch`."""

_SUBSTEPS = 20
POSES_AND_SPEEDS = 2
"""MuJoCo's mjSTAGE_VEL, which updates poses and velocity sensors but computes no forces."""


class Robot(NamedTuple):
    """The model and the functions that define one built-in MuJoCo task."""

    model: Callable[[], Model]
    """Returns the model, cached. Its last joints must be hinges with one servo each, in order."""
    action_scale: float
    """How far an action of 1 puts a joint's target from its current angle, in radians."""
    start: Callable[[Array], dict[str, Array]]
    """(key) -> the starting values of some fields of `MjData`, by name."""
    state: Callable[[Batch], NDArray[np.float64]]
    outcome: Callable[[Batch], tuple[NDArray[np.float64], Rows]]
    """(batch) -> the rewards and terminations of the step just taken."""
    scene: SceneBuilder
    objects: int | None
    """As in `Painter`."""
    stock: StockScene


def load_spec(path: str) -> Spec:
    """Load a model from dm_control's folder, without the import that would look for OpenGL."""
    package = importlib.util.find_spec("dm_control")
    if package is None or package.origin is None or importlib.util.find_spec("mujoco") is None:
        raise InputError(
            "this task needs the control extra, on Python 3.12: pip install mujoco dm_control"
        )
    import mujoco

    return mujoco.MjSpec.from_file(str(Path(package.origin).parent / path))


def remove_materials(spec: Spec) -> None:
    """dm_control's textures are never drawn, and its sky is slow to generate."""
    for item in (*spec.materials, *spec.textures):
        spec.delete(item)
    for item in (*spec.geoms, *spec.sites, *spec.tendons):
        item.material = ""


def use_servos(spec: Spec, gains: dict[str, tuple[float, float, float]]) -> None:
    """Replace the actuators by PD controllers, with (stiffness, damping, torque limit) each."""
    import mujoco

    for actuator in list(spec.actuators):
        spec.delete(actuator)
    for joint, (stiffness, damping, limit) in gains.items():
        servo = spec.add_actuator(target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=stiffness, kv=damping)
        servo.ctrllimited = mujoco.mjtLimited.mjLIMITED_FALSE
        servo.forcerange = (-limit, limit)
    # Damping this strong is unstable unless it is integrated implicitly.
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST


def hinge_state(angles: NDArray[np.float64], speeds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a row per environment that holds the cosine, sine and speed of each hinge in turn."""
    return np.stack([np.cos(angles), np.sin(angles), speeds], axis=-1).reshape(len(angles), -1)


def ownership(dimensions: list[int]) -> NDArray[np.float32]:
    """Return the object matrix of a state that lists each object's `dimensions` in turn."""
    return np.eye(len(dimensions), dtype=np.float32).repeat(dimensions, axis=1)


def new_batch(model: Model, size: int, threads: int, *outputs: str) -> Batch:
    """Make simulations that report their poses, their sensors and any further `outputs`."""
    from mujoco.batch import Batch

    batch = Batch(model, size, min(threads, size))
    # An output is filled in only by calls made after it is bound.
    for field in ("geom_xpos", "geom_xmat", "site_xpos", "sensordata", *outputs):
        batch.bind(field)
    return batch


def save_batch(batch: Batch) -> Snapshot:
    # This is MuJoCo's whole integration state, including the solver's warm start. It is saved as
    # bytes because JAX would round float64 to float32 on the way through a checkpoint.
    return {"physics": batch.state.view(np.uint8)}


def load_batch(batch: Batch, snapshot: Snapshot) -> None:
    batch.state.view(np.uint8)[:] = snapshot["physics"]


@partial(jax.jit, static_argnames="robot")
def _start_rows(rows: Array, clock: Clock, robot: Robot) -> dict[str, Array]:
    fields: dict[str, Array] = map_rows(lambda clock: robot.start(clock.keys()[0]), rows, clock)
    return fields


class RobotWorld:
    """A `World` that simulates several copies of one robot."""

    def __init__(self, robot: Robot, size: int, view: View, threads: int) -> None:
        self._robot = robot
        self._painter = Painter(robot.scene, view, robot.objects).with_stock(robot.stock)
        self._batch = new_batch(robot.model(), size, threads)

    def begin(self, rows: Rows, clock: Clock) -> None:
        ids = np.flatnonzero(rows)
        self._batch.reset(ids, stage=0)
        for field, values in jax.device_get(_start_rows(rows, clock, self._robot)).items():
            self._batch.bind(field)[ids] = values[ids]
        self._batch.forward(ids, stage=POSES_AND_SPEEDS)

    def advance(self, rows: Rows, actions: NDArray[np.float32]) -> tuple[NDArray[Any], Rows]:
        angles = self._batch.qpos[:, -actions.shape[1] :]
        self._batch.ctrl[rows] = (angles + self._robot.action_scale * actions)[rows]
        self._batch.step(np.flatnonzero(rows), _SUBSTEPS, stage=POSES_AND_SPEEDS)
        return self._robot.outcome(self._batch)

    def state(self) -> NDArray[np.float32]:
        return self._robot.state(self._batch).astype(np.float32)

    def draw(self, rows: Rows, clock: Clock) -> Frames:
        batch = self._batch
        return self._painter.draw(rows, clock, batch.geom_xpos, batch.geom_xmat, batch)

    def save(self) -> Snapshot:
        return save_batch(self._batch)

    def load(self, snapshot: Snapshot) -> None:
        load_batch(self._batch, snapshot)
        self._batch.forward(stage=POSES_AND_SPEEDS)
