"""JacoReach: bring the hand of dm_control's Kinova arm near a diamond among other solids."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.envs.control import physics
from jaxrl_apdac.envs.control.drawing import Scene, Sector, random_look
from jaxrl_apdac.envs.control.solids import capsule, placed, solids
from jaxrl_apdac.envs.control.stock_look import StockScene
from jaxrl_apdac.envs.control.task import MAX_EXTRA_DISTRACTORS, DrawnTask, View
from jaxrl_apdac.envs.episodes import Clock, Rows
from jaxrl_apdac.raycast.scene import Geoms, Shape

_JOINTS = 6
_OBJECTS = 4
"""The objects in the state, which are the target and three distractors."""
_SLOTS = _OBJECTS + MAX_EXTRA_DISTRACTORS
_HOME = (0, np.pi, np.pi / 2, 0, 0, 0)
_AHEAD = 180.0
"""The azimuth in which the arm points at home, in degrees."""
_ARC_RADIUS = 1.0
_OBJECT_HEIGHT = 0.1
_GOAL_DISTANCE = 0.25
_BONUS = 5.0
_SOLIDS = {
    Shape.DIAMOND: (0.1, 0.1, 0.1),
    Shape.BOX: (0.08, 0.08, 0.08),
    Shape.SPHERE: (0.08, 0.0, 0.0),
    Shape.CAPSULE: (0.05, 0.05, 0.0),
}
"""The size of each shape. The first is the target's, and distractors take the others."""
_FLOOR_SIZE = 1.5
_CAMERA = Sector(distance=(3.0, 3.5), elevation=(35, 55), azimuth=(_AHEAD - 20, _AHEAD + 20))
_FOCUS = (0.0, 0.0, 0.3)


@cache
def _model() -> physics.Model:
    return _spec().compile()


def _spec() -> physics.Spec:
    arm = physics.load_spec("third_party/kinova/jaco_arm.xml")
    hand = physics.load_spec("third_party/kinova/jaco_hand.xml")
    import mujoco

    for finger in list(hand.joints):
        hand.delete(finger)
    arm.attach(hand, prefix="hand/", site="wristsite")
    arm.option.timestep = 0.005
    arm.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    arm.option.gravity = (0, 0, 0)  # the real arm compensates for its weight
    large, small = (2000, 150, np.inf), (1000, 75, np.inf)
    physics.use_servos(arm, {f"joint_{i + 1}": large if i < 3 else small for i in range(_JOINTS)})
    for _ in range(_OBJECTS):
        arm.worldbody.add_body(mocap=True)
    return arm


def _stock_model() -> physics.Model:
    """The arm in its own materials, with dm_control's sky, floor and colours around it."""
    import mujoco

    spec, suite = _spec(), physics.load_spec("suite/walker.xml")
    for old in map(suite.texture, ("skybox", "grid")):
        names = "name", "type", "builtin", "rgb1", "rgb2", "width", "height", "mark", "markrgb"
        spec.add_texture(**{name: getattr(old, name) for name in names})
    grid = spec.add_material(name="floor", texuniform=True, reflectance=0.2)
    grid.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "grid"
    spec.worldbody.add_geom(type=Shape.PLANE, size=[_FLOOR_SIZE] * 3, material="floor")
    spec.worldbody.add_light(pos=(0, 0, 3))
    spec.visual.headlight.ambient = suite.visual.headlight.ambient
    corners = _SOLIDS[Shape.DIAMOND][0] * np.vstack([np.eye(3), -np.eye(3)])
    spec.add_mesh(name="diamond", uservert=corners.ravel())
    target, *distractors = spec.worldbody.bodies[-_OBJECTS:]
    target.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="diamond", rgba=(0.6, 0.3, 0.3, 1))
    for body in distractors:
        body.add_geom(type=Shape.BOX, size=(1, 1, 1), rgba=(0.3, 0.5, 0.7, 1))
    return spec.compile()


def _dress(model: physics.Model, data: physics.Data, geoms: Geoms) -> None:
    """Turn the objects, and give the distractors this episode's shapes."""
    from scipy.spatial.transform import Rotation

    model.geom_type[1 - _OBJECTS :] = geoms.shape[1 - _OBJECTS :]
    model.geom_size[1 - _OBJECTS :] = geoms.size[1 - _OBJECTS :]
    data.mocap_quat[:] = Rotation.from_matrix(geoms.rotation[-_OBJECTS:]).as_quat(scalar_first=True)


def _objects(key: Array) -> Geoms:
    """Place the target and all possible distractors, so that showing more moves no others."""
    order, jitter, turn, kind, shift = jax.random.uniform(key, (5, _SLOTS), jnp.float32)
    # The common shift lets the slots cover the whole arc. The jitter is too small for an overlap.
    slot = jnp.argsort(order).astype(jnp.float32) + 0.8 * shift[0] + 0.2 * jitter
    azimuth = jnp.deg2rad(_AHEAD - 90 + 180 * slot / _SLOTS)
    x, y = _ARC_RADIUS * jnp.cos(azimuth), _ARC_RADIUS * jnp.sin(azimuth)
    cos, sin, zero = jnp.cos(2 * jnp.pi * turn), jnp.sin(2 * jnp.pi * turn), jnp.zeros_like(turn)
    kind = (1 + (len(_SOLIDS) - 1) * kind).astype(jnp.int32).at[0].set(0)
    return Geoms(
        shape=jnp.array(list(_SOLIDS))[kind],
        size=jnp.array(list(_SOLIDS.values()))[kind],
        position=jnp.column_stack([x, y, zero + _OBJECT_HEIGHT]),
        rotation=jnp.array([[cos, -sin, zero], [sin, cos, zero], [zero, zero, zero + 1]]).transpose(
            2, 0, 1
        ),
        label=_JOINTS + 1 + jnp.arange(_SLOTS),
    )


def _arm(position: Array, rotation: Array) -> Geoms:
    """Return the arm's geoms, with a capsule in the bounding box of each of its meshes."""
    model = _model()
    ids = [i for i in range(model.ngeom) if model.geom_dataid[i] >= 0]
    ids.remove(model.geom("hand/link_6_insert").id)  # it lies within the palm
    meshes = np.array(ids)
    # A link takes the label of the joint that moves it; the base takes the first joint's.
    joint = model.body_jntadr[model.body_weldid[model.geom_bodyid[meshes]]]
    labels = np.maximum(joint, 0) + 1
    return placed(solids(model, meshes, capsule), position[meshes], rotation[meshes], labels)


def _start(key: Array) -> dict[str, Array]:
    return {"qpos": jnp.array(_HOME), "mocap_pos": _objects(key).position[:_OBJECTS]}


def _state(batch: physics.Batch) -> NDArray[np.float64]:
    positions = batch.mocap_pos[:, :, :2].reshape(batch.nsim, -1)
    return np.hstack([physics.hinge_state(batch.qpos, batch.qvel), positions])


def _outcome(batch: physics.Batch) -> tuple[NDArray[np.float64], Rows]:
    hand = batch.site_xpos[:, _model().site("hand/gripsite").id]
    distance = np.linalg.norm(hand - batch.mocap_pos[:, 0], axis=1)
    reached = distance <= _GOAL_DISTANCE
    return _BONUS * reached - distance**2, reached


def _scene(clock: Clock, position: Array, rotation: Array, view: View) -> Scene:
    floor = Geoms(
        shape=jnp.array([Shape.PLANE]),
        size=jnp.full((1, 3), _FLOOR_SIZE),
        position=jnp.zeros((1, 3)),
        rotation=jnp.eye(3)[None],
        label=jnp.array([0]),
    )
    positions_key, look_key = clock.keys()
    parts = floor, _arm(position, rotation), _objects(positions_key)
    geoms = jax.tree.map(lambda *x: jnp.concatenate(x), *parts)
    count = len(geoms.shape)
    camera, look = random_look(look_key, count, _CAMERA, jnp.array(_FOCUS))
    shown = count - MAX_EXTRA_DISTRACTORS + view.extra_distractors
    geoms, materials = jax.tree.map(lambda x: x[:shown], (geoms, look.materials))
    return geoms, camera, look._replace(materials=materials)


_STOCK = StockScene(_stock_model, _dress)
ROBOT = physics.Robot(_model, 0.3, _start, _state, _outcome, _scene, objects=None, stock=_STOCK)

JACO = DrawnTask(
    name="jaco",
    object_matrix=physics.ownership(_JOINTS * [3] + _OBJECTS * [2]),
    task_objects=_JOINTS + 1,
    num_actions=_JOINTS,
    time_limit=20,
    image_size=100,
    value_range=(-np.inf, _BONUS),
    has_distractors=True,
    has_backdrop=True,
    world=partial(physics.RobotWorld, ROBOT),
)
