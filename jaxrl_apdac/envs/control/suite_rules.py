"""How dm_control's tasks change their models, start their episodes and give their rewards.

A start draws its random numbers in the same order as dm_control, so one seed gives one episode in
both. A reward is that of one of dm_control's steps, for each simulation in a batch.
"""

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from jaxrl_apdac.envs.control.physics import Batch, Data, Model, Spec

type Rewards = NDArray[np.float64]

_CHEETAH_SETTLING_STEPS = 200
_CHEETAH_TOP_SPEED = 10.0
_WALKER_REST_HEIGHT = 1.3
_WALKER_STAND_HEIGHT = 1.2
_SPIN_SPEED = 15.0


def loosen_spinner(spec: Spec) -> None:
    spec.joint("hinge").damping[0] = 0.03
    for name in ("target", "tip"):  # dm_control hides both in this task
        spec.site(name).rgba = (0, 0, 0, 0)


def free_target(spec: Spec) -> None:
    """Put reacher's fixed target on a body of its own, so that it is an object with a state."""
    target = spec.geom("target")
    size, position = target.size.copy(), target.pos.copy()
    spec.delete(target)
    spec.worldbody.add_body(mocap=True, pos=position).add_geom(name="target", size=size)


def start_upright(data: Data, rng: RandomState) -> None:
    data.qpos = rng.uniform((-0.1, -0.034), (0.1, 0.034))
    data.qvel = 0.01 * rng.randn(2)


def start_hanging(data: Data, rng: RandomState) -> None:
    data.qpos = (0, np.pi) + 0.01 * rng.randn(2)
    data.qvel = 0.01 * rng.randn(2)


def start_anyhow(data: Data, rng: RandomState) -> None:
    """Turn every hinge to a random angle within its range."""
    import mujoco

    model = data.model
    hinges = model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE
    ranges = np.where(model.jnt_limited[:, None], model.jnt_range, (-np.pi, np.pi))
    data.qpos[hinges] = rng.uniform(*ranges[hinges].T)


def start_settled(data: Data, rng: RandomState) -> None:
    """Bend the cheetah's legs at random, and let it come to rest."""
    import mujoco

    model = data.model
    data.qpos[model.jnt_limited] = rng.uniform(*model.jnt_range[model.jnt_limited].T)
    # dm_control takes the first of these steps with the contacts and inertia of the unbent pose.
    mujoco.mj_step2(model, data)
    mujoco.mj_step(model, data, _CHEETAH_SETTLING_STEPS - 1)


def start_clear_of_spinner(data: Data, rng: RandomState) -> None:
    start_anyhow(data, rng)
    while _is_touching(data):
        start_anyhow(data, rng)


def start_ball_clear_of_cup(data: Data, rng: RandomState) -> None:
    corners = (-0.2, 0.2), (0.2, 0.5)
    data.qpos[2:] = rng.uniform(*corners)
    while _is_touching(data):
        data.qpos[2:] = rng.uniform(*corners)


def start_with_target(data: Data, rng: RandomState) -> None:
    start_anyhow(data, rng)
    angle, radius = rng.uniform((0, 0.05), (2 * np.pi, 0.2))
    data.mocap_pos[0, :2] = radius * np.sin(angle), radius * np.cos(angle)


def _is_touching(data: Data) -> bool:
    import mujoco

    mujoco.mj_forward(data.model, data)
    return bool(data.ncon)


def balancing(batch: Batch, model: Model) -> Rewards:
    (place, angle), spin, force = batch.qpos.T, batch.qvel[:, 1], batch.ctrl[:, 0]
    upright, gentle = (1 + np.cos(angle)) / 2, 1 - force**2 / 5
    centred, calm = (1 + _bell(place / 2)) / 2, (1 + _bell(spin / 5)) / 2
    return np.asarray(upright * gentle * centred * calm)


def standing(batch: Batch, model: Model) -> Rewards:
    height, pitch = _WALKER_REST_HEIGHT + batch.qpos[:, 0], batch.qpos[:, 2]
    tall = _bell(2 * np.minimum(height / _WALKER_STAND_HEIGHT - 1, 0))
    return np.asarray((3 * tall + (1 + np.cos(pitch)) / 2) / 4)


def walking(batch: Batch, model: Model) -> Rewards:
    return np.asarray(standing(batch, model) * (5 * forward_speed(batch).clip(0, 1) + 1) / 6)


def running(batch: Batch, model: Model) -> Rewards:
    return (forward_speed(batch) / _CHEETAH_TOP_SPEED).clip(0, 1)


def spinning(batch: Batch, model: Model) -> Rewards:
    return np.asarray(batch.qvel[:, 2] <= -_SPIN_SPEED, float)


def catching(batch: Batch, model: Model) -> Rewards:
    ball, cup = model.geom("ball"), model.site("target")
    offset = np.abs(batch.geom_xpos[:, ball.id] - batch.site_xpos[:, cup.id])
    inside_along_x_and_z = (offset < cup.size - ball.size[0])[:, ::2]
    return np.asarray(inside_along_x_and_z.all(axis=1), float)


def reaching(batch: Batch, model: Model) -> Rewards:
    finger, target = model.geom("finger"), model.geom("target")
    offset = batch.geom_xpos[:, finger.id, :2] - batch.geom_xpos[:, target.id, :2]
    return np.asarray(np.linalg.norm(offset, axis=1) <= finger.size[0] + target.size[0], float)


def forward_speed(batch: Batch) -> NDArray[np.float64]:
    """Return the speed of the walker's or the cheetah's centre of mass, from its only sensor."""
    return np.asarray(batch.sensordata[:, 0])


def _bell(distance: NDArray[np.float64]) -> NDArray[np.float64]:
    """A bell curve that is 1 at a distance of 0, and 0.1 at a distance of 1."""
    return 0.1 ** (distance**2)
