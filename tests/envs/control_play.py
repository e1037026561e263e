"""Scripted controllers for the control tasks, which read the state alone, and their scores."""

import numpy as np

from jaxrl_apdac.envs.control import jaco
from jaxrl_apdac.envs.control.tasks import TASKS

# A linear policy for Walker, in hundredths, found by the cross-entropy method.
_GAIT = np.array(
    [
        [34, 38, -207, 2, -24, 59, -186, -13, -34, 32, -52, -88, 39, -92, -43, -34, -10, 41],
        [74, -36, -55, 39, -65, -17, 119, -87, 16, -118, -78, 13, 51, 14, -55, -51, -47, -3],
        [20, 6, 18, -54, 117, 7, 18, 56, -62, -27, 6, -47, -53, -87, 0, 56, -3, 5],
        [-125, 41, 54, -1, 47, -20, 15, -11, -49, -5, -16, -61, 6, 30, 20, 30, 44, 11],
        [38, 66, -116, 4, 82, 26, 11, 45, -84, 19, 81, 97, -13, -53, 21, -40, -76, -180],
        [36, -22, 16, -38, 121, -26, 51, -26, -31, -108, 31, 10, 24, -38, -4, 10, -17, -46],
    ]
)


def hinge_angles(triples):
    return np.arctan2(triples[:, 1::3], triples[:, 0::3])


def head_for_the_triangle(state):
    return np.clip((state[:, 2:4] - state[:, :2]) / 0.15, -1, 1)


def hand_places(state):
    """Where each Jaco's hand is, and its Jacobian."""
    from mujoco.batch import Batch

    model = jaco.ROBOT.model()
    site = model.site("hand/gripsite")
    batch = Batch(model, len(state), 1)
    sites = batch.bind("site_xpos")
    batch.qpos[:] = hinge_angles(state[:, :18])
    batch.forward()
    return sites[:, site.id].copy(), batch.jac(int(site.bodyid[0]), sites[:, site.id])[0]


def reach_for_the_diamond(state):
    """Damped least squares on the hand's Jacobian."""
    hand, jacobian = hand_places(state)
    error = np.column_stack([state[:, 18:20], np.full(len(state), 0.1)]) - hand
    pull = np.linalg.solve(jacobian @ jacobian.mT + 0.05 * np.eye(3), error[:, :, None])
    return np.clip((jacobian.mT @ pull)[:, :, 0] / 0.3, -1, 1)


def walk(state):
    torso = [np.ones(len(state)), 4 * (state[:, 0] - 1.2), 3 * state[:, 2], 0.4 * state[:, 3:6]]
    features = np.column_stack([*torso, 1.5 * hinge_angles(state[:, 6:]), 0.12 * state[:, 8::3]])
    return np.clip(features @ _GAIT.T / 100, -1, 1)


SCRIPTED = {"navworld": head_for_the_triangle, "jaco": reach_for_the_diamond, "walker": walk}


def random_policy(name, seed=0):
    rng = np.random.default_rng(seed)
    return lambda state: rng.uniform(-1, 1, (len(state), TASKS[name].num_actions))


def first_episodes(env, policy):
    """The return of each environment's first episode, and whether it terminated."""
    step = env.reset()
    active = np.ones(len(step.reward), bool)
    returns, terminated = np.zeros(len(active)), ~active
    while active.any():
        step = env.step(policy(step.obs["state"]), active)
        returns += active * step.reward
        terminated |= active & step.terminated
        active &= ~(step.terminated | step.truncated)
    return returns, terminated
