"""The built-in control tasks by name. Importing this loads no MuJoCo."""

from jaxrl_apdac.envs.control.jaco import JACO
from jaxrl_apdac.envs.control.navworld import NAVWORLD
from jaxrl_apdac.envs.control.suite import SUITE
from jaxrl_apdac.envs.control.task import DrawnTask
from jaxrl_apdac.envs.control.walker import WALKER

TASKS: dict[str, DrawnTask] = {task.name: task for task in (NAVWORLD, JACO, WALKER)}
"""The tasks of the APRiL paper. A user's task may have any name but these."""
BUILT_IN: dict[str, DrawnTask] = {**TASKS, **SUITE}
