"""Importing this module registers the control tasks with Gymnasium."""

import gymnasium

from jaxrl_apdac.envs.control.tasks import TASKS

for _name, _task in {"NavWorld": "navworld", "JacoReach": "jaco", "Walker2D": "walker"}.items():
    if (_id := f"jaxrl_apdac/{_name}-v0") not in gymnasium.registry:
        gymnasium.register(
            _id,
            entry_point="jaxrl_apdac.envs.control.as_gymnasium:ControlEnv",
            max_episode_steps=TASKS[_task].time_limit,
            kwargs={"task": _task},
        )
