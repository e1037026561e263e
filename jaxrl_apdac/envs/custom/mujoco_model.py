"""What a user's MuJoCo model means to APRiL: its state, objects, controls and colours."""

import copy
import importlib.util
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.paths import parse_path
from jaxrl_apdac.envs.control.physics import Data, Model, Spec, hinge_state
from jaxrl_apdac.envs.control.solids import MESH
from jaxrl_apdac.envs.custom.validation import MAX_OBJECTS
from jaxrl_apdac.raycast.scene import Look, Material, Shape

FREE, BALL, SLIDE, HINGE = range(4)
"""The values of MuJoCo's mjtJoint."""
_DRAWN = (*Shape, MESH)
_LIMIT_SLACK = 1e-3
_HIDDEN_GROUPS = 3
"""MuJoCo's viewers hide this group and the higher ones."""
type _Range = NDArray[np.float64]


def load_model(xml: str | os.PathLike[str] | Model | Spec) -> Model:
    """Load a model from XML text, a path, a model or a spec. Later changes do not affect it."""
    if importlib.util.find_spec("mujoco") is None:
        raise InputError("a MuJoCo scene needs MuJoCo: run `pip install mujoco`")
    import mujoco

    if not isinstance(xml, str | bytes | os.PathLike | mujoco.MjModel | mujoco.MjSpec):
        raise InputError(
            "the scene must be the path or text of an XML file, a mujoco.MjModel or a "
            f"mujoco.MjSpec, got {type(xml).__name__}"
        )
    try:
        if isinstance(xml, mujoco.MjModel):
            return copy.copy(xml)
        if isinstance(xml, mujoco.MjSpec):
            return xml.compile()
        if isinstance(xml, str) and "<" in xml:
            return mujoco.MjModel.from_xml_string(xml.lstrip("\ufeff").lstrip())
        return mujoco.MjModel.from_xml_path(str(parse_path(os.fsdecode(xml))))
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load the model: {str(error).strip()}") from error


def model_numbers(model: Model) -> list[object]:
    """The numbers that decide how a model moves and looks, wherever its files are."""
    kinds = r"(body|geom|jnt|dof|actuator|tendon|eq|site|cam|key|mat)_|qpos|mesh_vert$"
    arrays = [getattr(model, name) for name in dir(model) if re.match(kinds, name)]
    options = [getattr(model.opt, name) for name in dir(model.opt) if not name.startswith("_")]
    return [np.array(x) for x in (*arrays, *options) if not callable(x)]


def find(model: Model, kind: str, name: str) -> int:
    """Return the index of the body or camera with this name."""
    count = model.nbody if kind == "body" else model.ncam
    names = [getattr(model, kind)(index).name for index in range(count)]
    if not name or name not in names:
        raise InputError(f"the model has no {kind} {name!r}; it has {[n for n in names if n]}")
    return names.index(name)


def go_home(data: Data) -> None:
    """Reset to the keyframe `home`, which may have a prefix, or else to the model's default."""
    import mujoco

    model = data.model
    names = [model.key(index).name.lower() for index in range(model.nkey)]
    if homes := [name for name in names if re.search(r"(^|[\W_])home$", name)]:
        mujoco.mj_resetDataKeyframe(model, data, names.index(min(homes, key=len)))
    else:
        mujoco.mj_resetData(model, data)


def compute_all_fields(data: Data) -> None:
    """Run `mj_forward`, and fill in the fields that it leaves at zero unless a sensor asks."""
    import mujoco

    model = data.model
    mujoco.mj_forward(model, data)
    mujoco.mj_rnePostConstraint(model, data)  # cacc, cfrc_int and cfrc_ext
    mujoco.mj_subtreeVel(model, data)
    mujoco.mj_energyPos(model, data)
    mujoco.mj_energyVel(model, data)
    # This is what `mj_inverse` would find, but that also overwrites the solver's forces.
    data.qfrc_inverse = data.qfrc_smooth + data.qfrc_bias - data.qfrc_passive


def warn_of_bad_home(data: Data) -> None:
    """Warn of joints that start beyond their limits, since the solver throws them back."""
    go_home(data)
    model = data.model
    position, (low, high) = data.qpos[model.jnt_qposadr], model.jnt_range.T
    limited = model.jnt_limited & (model.jnt_type >= SLIDE)
    beyond = np.flatnonzero(limited & (np.maximum(low - position, position - high) > _LIMIT_SLACK))
    if names := ", ".join(_name_of(model.joint(joint)) for joint in beyond):
        warnings.warn(
            f"the joints {names} start outside their range; give the model a keyframe named "
            "'home' that lies within it, or pass `reset`",
            stacklevel=3,
        )


def read_state(model: Model, data: Data) -> NDArray[np.float32]:
    return np.concatenate([part for _, part in _state_parts(model, data)], dtype=np.float32)


def _state_parts(model: Model, data: Data) -> Iterator[tuple[int, Any]]:
    """Yield (body, values) for each part of the state. The body is 0 if the part moves none."""
    for kind, body, address, dof in zip(
        model.jnt_type, model.jnt_bodyid, model.jnt_qposadr, model.jnt_dofadr, strict=True
    ):
        position, speed = data.qpos[address:], data.qvel[dof:]
        if kind == HINGE:
            yield body, hinge_state(position[:1], speed[:1])[0]
        elif kind == SLIDE:
            yield body, [position[0], speed[0]]
        elif kind == BALL:
            yield body, [*_x_and_y_axes(position[:4]), *speed[:3]]
        else:
            yield body, [*position[:3], *_x_and_y_axes(position[3:7]), *speed[:6]]
    for index, body in enumerate(np.flatnonzero(model.body_mocapid >= 0).tolist()):
        yield body, [*data.mocap_pos[index], *_x_and_y_axes(data.mocap_quat[index])]
    yield 0, data.act


def _x_and_y_axes(quaternion: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a rotation's x and y axes. Unlike its quaternion, they are unique."""
    import mujoco

    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, quaternion / np.linalg.norm(quaternion))
    return matrix.reshape(3, 3).T[:2].ravel()


class Objects(NamedTuple):
    geoms: NDArray[np.intp]
    """The ids of the geoms that are drawn, with planes first."""
    labels: NDArray[np.intp]
    """The label of each of `geoms`."""
    matrix: NDArray[np.float32]
    distractors: int


def find_objects(model: Model, data: Data, distractors: Sequence[str]) -> Objects:
    """Find the objects. Each is a moving body and all that is fixed to it, with a visible geom."""
    geoms = _drawn_geoms(model)
    mover = np.arange(model.nbody)
    for body in np.flatnonzero((model.body_jntnum == 0) & (model.body_mocapid < 0)).tolist():
        mover[body] = mover[model.body_parentid[body]]
    movers = mover[model.geom_bodyid[geoms]].tolist()
    bodies = set(movers) - {0}
    distractor_bodies = [mover[find(model, "body", name)] for name in distractors]
    for name, body in zip(distractors, distractor_bodies, strict=True):
        if body not in bodies:
            raise InputError(f"the distractor {name!r} must be a body that moves and is drawn")
    if not bodies - set(distractor_bodies) or len(bodies) > MAX_OBJECTS:
        raise InputError(
            f"the model must have 1 to {MAX_OBJECTS} bodies that move and are drawn, not all "
            f"of them distractors; it has {len(bodies)}"
        )
    for body in set(np.flatnonzero(model.body_mocapid >= 0).tolist()) - bodies:
        warnings.warn(
            f"the mocap body {_name_of(model.body(body))} has no visible geom, and sites are not "
            "drawn, so the images do not show it",
            stacklevel=3,
        )
    order = sorted(bodies, key=lambda body: (body in distractor_bodies, body))
    owners = [body for body, part in _state_parts(model, data) for _ in part]
    matrix = np.zeros((len(order), len(owners)), np.float32)
    for row, body in zip(matrix, order, strict=True):
        # The joints of an undrawn body, such as a gimbal's, show in the bodies that it carries.
        chain = [body]
        while (parent := mover[model.body_parentid[chain[-1]]]) and parent not in bodies:
            chain.append(parent)
        row[:] = np.isin(owners, chain)
    labels = np.array([[0, *order].index(body) for body in movers])
    return Objects(geoms, labels, matrix, len(set(distractor_bodies)))


def geom_colours(model: Model) -> NDArray[np.float32]:
    """Return each geom's RGBA, which as in MuJoCo is its material's if its own is the default."""
    rgba = np.array(model.geom_rgba)
    inherits = (model.geom_matid >= 0) & (rgba == (0.5, 0.5, 0.5, 1)).all(axis=1)
    rgba[inherits] = model.mat_rgba[model.geom_matid[inherits]]
    return rgba


def _drawn_geoms(model: Model) -> NDArray[np.intp]:
    import mujoco

    geoms = np.flatnonzero((geom_colours(model)[:, 3] > 0) & (model.geom_group < _HIDDEN_GROUPS))
    refused = [
        f"geom {_name_of(model.geom(geom))} ({mujoco.mjtGeom(kind).name[7:].lower()})"
        for geom, kind in zip(geoms, model.geom_type[geoms], strict=True)
        if kind not in _DRAWN
    ]
    for kind, code in (("flex", mujoco.mjtObj.mjOBJ_FLEX), ("skin", mujoco.mjtObj.mjOBJ_SKIN)):
        for index in np.flatnonzero(getattr(model, f"{kind}_group") < _HIDDEN_GROUPS):
            refused.append(f"{kind} {mujoco.mj_id2name(model, code, index) or int(index)!r}")
    if refused:
        raise InputError(
            f"cannot draw {', '.join(refused)}. Use planes, spheres, capsules, ellipsoids, "
            f'cylinders, boxes or meshes, or hide the others with group="{_HIDDEN_GROUPS}"'
        )
    if meshes := [_name_of(model.geom(geom)) for geom in geoms if model.geom_type[geom] == MESH]:
        warnings.warn(
            "the closest boxes, ellipsoids, cylinders or capsules are drawn for the mesh geoms "
            + ", ".join(meshes),
            stacklevel=4,
        )
    return np.array(sorted(geoms, key=lambda geom: model.geom_type[geom] != Shape.PLANE), np.intp)


def _name_of(item: Any) -> str:
    return repr(item.name) if item.name else f"number {item.id}"


def control_ranges(model: Model) -> NDArray[np.float64]:
    """Return (low, high) for each control: its `ctrlrange`, a servo's travel, or else -1 to 1."""
    ranges = np.tile([-1.0, 1.0], (model.nu, 1))
    for actuator, first in enumerate(model.actuator_ctrladr):
        for offset, targets in enumerate(_servo_targets(model, actuator)):
            ranges[first + offset] = np.sort(targets)
    low, high = model.actuator_ctrlrange.T
    return np.where((low < high)[:, None], model.actuator_ctrlrange, ranges)


def _servo_targets(model: Model, actuator: int) -> list[_Range]:
    """For each leading control that sets a position, the values at the two ends of its travel."""
    import mujoco

    kind, inputs = model.actuator_gaintype[actuator], model.actuator_ctrlspec[actuator]
    gain, (bias, stiffness) = (
        model.actuator_gainprm[actuator, 0],
        model.actuator_biasprm[actuator, :2],
    )
    if (
        model.actuator_dyntype[actuator] == mujoco.mjtDyn.mjDYN_INTEGRATOR  # its control is a speed
        or (travel := _travel(model, actuator)) is None
    ):
        return []
    if kind == mujoco.mjtGain.mjGAIN_SO3:
        return [travel] * 3 if model.actuator_ctrlnum[actuator] == 3 else []
    if kind in (mujoco.mjtGain.mjGAIN_PID.value, mujoco.mjtGain.mjGAIN_DCMOTOR.value):
        return [travel] if inputs & mujoco.mjtCtrlInput.mjINPUT_POS.value else []
    is_affine = model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_AFFINE
    if kind == mujoco.mjtGain.mjGAIN_FIXED and is_affine and gain and stiffness < 0:
        # The servo rests where its force, gain * control + bias + stiffness * length, is zero.
        return [-(bias + stiffness * travel) / gain]
    return []


def _travel(model: Model, actuator: int) -> _Range | None:
    """Return the actuator's lengths at the ends of its joint or tendon, if that has any."""
    import mujoco

    kinds, kind = mujoco.mjtTrn, mujoco.mjtTrn(model.actuator_trntype[actuator])
    target, other = model.actuator_trnid[actuator]
    gear = model.actuator_gear[model.actuator_outadr[actuator]]
    if kind == kinds.mjTRN_SO3:  # With a second target it turns a site, and otherwise a joint.
        return _joint_range(model, target) if other < 0 else np.array([-np.pi, np.pi])
    if kind in (kinds.mjTRN_JOINT, kinds.mjTRN_JOINTINPARENT):
        ends = _joint_range(model, target)
        scale = np.linalg.norm(gear[:3]) if model.jnt_type[target] == BALL else gear[0]
    else:
        ends, scale = _tendon_range(model, target) if kind == kinds.mjTRN_TENDON else None, gear[0]
    return None if ends is None else scale * ends


def _joint_range(model: Model, joint: int) -> _Range | None:
    kind, ends = model.jnt_type[joint], model.jnt_range[joint]
    if model.jnt_limited[joint]:
        return np.array([-ends[1], ends[1]] if kind == BALL else ends)
    return np.array([-np.pi, np.pi]) if kind in (BALL, HINGE) else None


def _tendon_range(model: Model, tendon: int) -> _Range | None:
    import mujoco

    if model.tendon_limited[tendon]:
        return np.array(model.tendon_range[tendon])
    total = np.zeros(2)
    for part in model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon]):
        is_joint = model.wrap_type[part] == mujoco.mjtWrap.mjWRAP_JOINT
        if not is_joint or (ends := _joint_range(model, model.wrap_objid[part])) is None:
            return None
        total += np.sort(model.wrap_prm[part] * ends)
    return total


class Colours(NamedTuple):
    """Each field has a row for every geom that is drawn."""

    rgb: NDArray[np.float32]
    kept: NDArray[np.bool_]

    @classmethod
    def of(cls, model: Model, objects: Objects, recolour: Sequence[str]) -> "Colours":
        """Keep every colour but the floor's, and those of the bodies and geoms in `recolour`."""
        kept = np.ones(model.ngeom, bool)
        for name in recolour:
            kept &= ~_geoms_named(model, name)
        is_plane = model.geom_type[objects.geoms] == Shape.PLANE
        if len(planes := objects.geoms[is_plane & (objects.labels == 0)]):
            sides = model.geom_size[planes, :2]
            areas = np.where(sides > 0, sides, np.inf).prod(axis=1)  # a side of 0 is endless
            kept[planes[areas.argmax()]] = False
        rgb = geom_colours(model)[:, :3]
        for geom in objects.geoms[kept[objects.geoms]]:
            rgb[geom] *= _mean_of_texture(model, model.geom_matid[geom])
        return cls(rgb[objects.geoms], kept[objects.geoms])

    def put_back(self, look: Look) -> Look:
        """Replace the random materials of the geoms that keep their colours."""
        materials = jax.tree.map(
            lambda own, random: jax.vmap(jnp.where)(self.kept, own, random),
            Material.matte(jnp.asarray(self.rgb)),
            look.materials,
        )
        return look._replace(materials=materials)


def _geoms_named(model: Model, name: str) -> NDArray[np.bool_]:
    """Mark the geom of this name, and those of the body of this name and of all that it carries."""
    bodies = [model.body(body).name for body in range(model.nbody)]
    geoms = [model.geom(geom).name for geom in range(model.ngeom)]
    if not name or name not in bodies + geoms:
        names = [known for known in bodies + geoms if known]
        raise InputError(f"the model has no body or geom {name!r} to recolour; it has {names}")
    chosen = np.array(bodies) == name
    for body, parent in enumerate(model.body_parentid):  # parents come before their children
        chosen[body] |= chosen[parent]
    return np.asarray(chosen[model.geom_bodyid] | (np.array(geoms) == name))


def _mean_of_texture(model: Model, material: int) -> NDArray[np.float64]:
    """Return the factor by which a material's texture tints it, on average."""
    import mujoco

    texture = -1 if material < 0 else model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]
    if texture < 0:
        return np.ones(3)
    channels = model.tex_nchannel[texture]
    size = model.tex_height[texture] * model.tex_width[texture] * channels
    pixels = model.tex_data[model.tex_adr[texture] :][:size].reshape(-1, channels)
    return np.asarray(pixels[:, :3].mean(axis=0) / 255)
