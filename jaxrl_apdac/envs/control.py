"""APRiL's control tasks by name. Importing this loads no MuJoCo."""

from jaxrl_apdac.envs.jaco import JACO
from jaxrl_apdac.envs.navworld import NAVWORLD
from jaxrl_apdac.envs.task import DrawnTask, Task
from jaxrl_apdac.envs.walker import WALKER

__all__ = ["TASKS", "Task"]

TASKS: dict[str, DrawnTask] = {task.name: task for task in (NAVWORLD, JACO, WALKER)}
