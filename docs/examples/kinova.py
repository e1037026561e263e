"""A Kinova arm learns to reach the red one of two cubes: MUJOCO_GL=egl python kinova.py [SEED]

It needs the extra `control`, as dm_control holds the arm's files. Only the last test needs OpenGL.
"""

import sys
from importlib.resources import files

import mujoco
import numpy as np

from jaxrl_apdac import evaluate, train
from jaxrl_apdac.environments import mujoco_task

KINOVA = files("dm_control") / "third_party/kinova"
ROOM = """
<mujoco>
  <option timestep=".01" integrator="implicitfast" gravity="0 0 0">
    <flag contact="disable"/>
  </option>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" rgb1=".6 .55 .5" rgb2=".4 .4 .4"
             width="64" height="64"/>
    <material name="tiles" texture="tiles" texrepeat="10 10"/>
  </asset>
  <worldbody>
    <light pos="0 1 3" dir="0 -.3 -1"/>
    <camera pos="0 -1.3 1.15" xyaxes="1 0 0 0 .6 .8"/>
    <geom type="plane" size="3 3 1" material="tiles"/>
    <site name="mount"/>
    <body name="red" mocap="true"><geom type="box" size=".04 .04 .04" rgba=".9 .1 .1 1"/></body>
    <body name="blue" mocap="true"><geom type="box" size=".04 .04 .04" rgba=".1 .2 .9 1"/></body>
  </worldbody>
</mujoco>
"""
MOTORS = "joint_1", "joint_2", "joint_3"


def scene():
    """The arm's three large joints are driven by their speeds. Its wrist and fingers are locked."""
    room = mujoco.MjSpec.from_string(ROOM)
    arm, hand = (mujoco.MjSpec.from_file(str(KINOVA / f"jaco_{x}.xml")) for x in ("arm", "hand"))
    for part in (arm, hand):
        for joint in [joint for joint in part.joints if joint.name not in MOTORS]:
            part.delete(joint)
    for name in MOTORS:
        motor = arm.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT, ctrlrange=(-1, 1))
        motor.set_to_velocity(kv=200)
    arm.attach(hand, prefix="hand/", site="wristsite")
    room.attach(arm, prefix="arm/", site="mount")
    return room


def reset(data, rng):
    data.qpos[:] = np.array([-np.pi / 2, 3.3, 1.2]) + rng.uniform(-0.3, 0.3, 3)
    places = np.zeros((2, 3))
    while np.linalg.norm(places[0] - places[1]) < 0.2:
        places = rng.uniform((-0.35, -0.55, 0.04), (0.35, -0.3, 0.04), (2, 3))
    data.mocap_pos[:] = places


def distance(data):
    return np.linalg.norm(data.site("arm/hand/gripsite").xpos - data.body("red").xpos)


def has_reached(data):
    return distance(data) < 0.08


def make_task():
    return mujoco_task(
        scene(),
        lambda data: 5 * has_reached(data) - distance(data),
        name="kinova",
        terminated=has_reached,
        reset=reset,
        time_limit=15,
        substeps=15,
        distractors=["blue"],
    )


if __name__ == "__main__":
    task, seed = make_task(), int(sys.argv[1]) if sys.argv[1:] else 0
    run = train(
        task,
        "april",
        preset="strong",
        first_seed=seed,
        steps="80k",
        anneal_steps="80k",
        eval_every="20k",
        curve_episodes=10,
        # The cubes are large enough for small images and a shallow mask.
        image_size=64,
        attention_layers="16x4/2,16x3,16x3",
        actor_layers="16x4/2,32x3/2,32x3/2",
        # The state agent learns the task quickly, and the pixel agent copies it.
        updates=150,
        batch_size=128,
        critic_hidden="128,128",
        state_learning_rate=1e-3,
        imitation_batch=24,
    )
    played = evaluate(run, env=task, sets=["inter", "mujoco"], video=True, quiet=True)
    for name, returns in played.returns.items():
        print(f"{name}: mean return {np.mean(returns[seed]):.2f}")
