"""APRiL on a MuJoCo scene of your own: python mujoco_scene.py [STEPS]"""

import sys

import numpy as np

from jaxrl_apdac import train
from jaxrl_apdac.environments import mujoco_task

XML = """
<mujoco>
  <worldbody>
    <camera pos="0 0 2.6"/>
    <geom type="plane" size="0 0 1" contype="0"/>
    <body name="puck" pos="0 0 .1">
      <joint name="x" type="slide" axis="1 0 0" range="-.9 .9"/>
      <joint name="y" type="slide" axis="0 1 0" range="-.9 .9"/>
      <geom type="cylinder" size=".18 .05" mass="1" rgba="0 .3 1 1"/>
    </body>
    <body name="goal" mocap="true" pos="0 0 .02">
      <geom type="box" size=".3 .1 .02" rgba="1 0 0 1" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="x" kv="50" ctrlrange="-3 3"/>
    <velocity joint="y" kv="50" ctrlrange="-3 3"/>
  </actuator>
</mujoco>
"""


def reset(data, rng):
    data.qpos[:], data.mocap_pos[0, :2] = rng.uniform(-0.8, 0.8, (2, 2))


def distance(data):
    return np.linalg.norm(data.body("puck").xpos[:2] - data.body("goal").xpos[:2])


if __name__ == "__main__":
    task = mujoco_task(XML, lambda data: -distance(data), name="puck", reset=reset, time_limit=20)
    steps = sys.argv[1] if sys.argv[1:] else "100k"
    run = train(task, "april", steps=steps, eval_episodes=50)
