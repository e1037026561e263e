"""APRiL's control tasks by name. Importing this loads no MuJoCo."""

from jaxrl_apdac.envs.control.jaco import JACO
from jaxrl_apdac.envs.control.navworld import NAVWORLD
from jaxrl_apdac.envs.control.task import DrawnTask, Task
from jaxrl_apdac.envs.control.walker import WALKER

__all__ = ["TASKS", "Task"]

TASKS: dict[str, DrawnTask] = {task.name: task for task in (NAVWORLD, JACO, WALKER)}
