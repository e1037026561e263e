"""Walker2D: dm_control's planar walker under position control, rewarded for walking forward."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.envs.control import physics
from jaxrl_apdac.envs.control.drawing import Scene, Sector, random_look
from jaxrl_apdac.envs.control.stock_look import StockScene
from jaxrl_apdac.envs.control.task import DrawnTask, View
from jaxrl_apdac.envs.episodes import Clock, Rows, TwoFrames, World
from jaxrl_apdac.raycast.scene import Geoms

_BODIES = 7
_STIFFNESS = 3.0
"""A servo's torque per radian, as a multiple of the greatest torque of dm_control's motor."""
_DAMPING = 0.03
_START_NOISE = 0.005
_REST_HEIGHT = 1.3
_STAND_HEIGHT = 1.2
_STEPS_PER_LOOK = 50
_CAMERA = Sector(distance=(2.5, 3.0), elevation=(5, 30), azimuth=(-110, -70))


@cache
def _model() -> physics.Model:
    spec = physics.load_spec("suite/walker.xml")
    torques = {motor.target: motor.gear[0] for motor in spec.actuators}
    physics.use_servos(spec, {j: (_STIFFNESS * t, _DAMPING * t, t) for j, t in torques.items()})
    physics.remove_materials(spec)
    return spec.compile()


def _start(key: Array) -> dict[str, Array]:
    qpos, qvel = jax.random.uniform(key, (2, 9), jnp.float32, -_START_NOISE, _START_NOISE)
    return {"qpos": qpos, "qvel": qvel}


def _torso(batch: physics.Batch) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the torso's height and pitch. The root's joints are z, x and pitch, in that order."""
    return batch.qpos[:, 0] + _REST_HEIGHT, batch.qpos[:, 2]


def _state(batch: physics.Batch) -> NDArray[np.float64]:
    height, pitch = _torso(batch)
    joints = physics.hinge_state(batch.qpos[:, 3:], batch.qvel[:, 3:])
    return np.column_stack([height, np.cos(pitch), np.sin(pitch), batch.qvel[:, :3], joints])


def _outcome(batch: physics.Batch) -> tuple[NDArray[np.float64], Rows]:
    """Return dm_control's reward for `walker walk`, and whether APRiL counts it as a fall."""
    height, pitch = _torso(batch)
    stand = 0.1 ** (np.minimum(2 * (height / _STAND_HEIGHT - 1), 0) ** 2)
    upright = (1 + np.cos(pitch)) / 2
    move = np.clip(batch.sensordata[:, 0], 0, 1)
    fallen = (np.abs(pitch) > 1) | (height < 0.8) | (height > 2)
    return (3 * stand + upright) / 4 * (5 * move + 1) / 6, fallen


def _scene(clock: Clock, position: Array, rotation: Array, view: View) -> Scene:
    model = _model()
    # dm_control's floor ends 2 m behind the start. An endless one does not reveal the position.
    size = jnp.asarray(model.geom_size).at[0, 0].set(0)
    geoms = Geoms(model.geom_type, size, position, rotation, model.geom_bodyid)
    hip = position[1] - size[1, 1] * rotation[1, :, 2]
    look_key = jax.random.fold_in(clock.keys()[1], clock.step // _STEPS_PER_LOOK)
    return geoms, *random_look(look_key, model.ngeom, _CAMERA, hip)


_STOCK = StockScene(lambda: physics.load_spec("suite/walker.xml").compile())
ROBOT = physics.Robot(_model, 0.5, _start, _state, _outcome, _scene, _BODIES, _STOCK)


def _world(size: int, view: View, threads: int) -> World:
    return TwoFrames(physics.RobotWorld(ROBOT, size, view, threads), size, view.image_size)


WALKER = DrawnTask(
    name="walker",
    object_matrix=physics.ownership([6] + 6 * [3]),
    task_objects=_BODIES,
    num_actions=6,
    time_limit=300,
    image_size=40,
    channels=6,
    frames=2,
    value_range=(0.0, 100.0),
    has_distractors=True,
    has_backdrop=True,
    world=_world,
)
