"""Two real updates of every task and variant, with `full`'s networks and images.

python -m tests.families.april_full_sizes [TASK/VARIANT ...]
"""

import math
import sys

from jaxrl_apdac.envs.control.tasks import TASKS
from jaxrl_apdac.families.april.control import control_trainer
from jaxrl_apdac.families.april.control_settings import CONTROL
from jaxrl_apdac.families.methods import CONTROL_METHODS
from jaxrl_apdac.launch.run import cache_compilations
from jaxrl_apdac.training.execution import Execution

BRIEF = {"num_envs": 2, "warmup_steps": 0, "updates": 2, "batch_size": 4, "replay_size": 100}

if __name__ == "__main__":
    cache_compilations()
    for name in sys.argv[1:] or [f"{env}/{algo}" for env in TASKS for algo in CONTROL_METHODS]:
        env, algo = name.split("/")
        settings = CONTROL.resolve(env, algo, preset="full", **BRIEF)
        _, trainer = control_trainer(settings, Execution.choose())
        collector = trainer.start([0], 0, None, fresh_games=False, tick=lambda share: None)
        (row,) = collector.advance(lambda share: None)
        assert all(map(math.isfinite, row.values())), row
        print(env, algo, f"weight norm {row['weight_norm']:.1f}", flush=True)
