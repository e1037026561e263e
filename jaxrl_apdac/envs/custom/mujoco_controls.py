"""The range that an action from -1 to 1 covers, for each control of a user's MuJoCo model."""

import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.envs.control.physics import Model
from jaxrl_apdac.envs.custom.mujoco_model import BALL, HINGE

type _Range = NDArray[np.float64]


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
