"""What the benchmark tells its parts. Each family of environments brings parts of its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from experiments.benchmark.isolation import Result
from jaxrl_apdac.base.config import Config, Count
from jaxrl_apdac.families.ppo.settings import PROCGEN
from jaxrl_apdac.training import machine
from jaxrl_apdac.training.execution import Execution

GAMES, LEARNER = "EnvPool alone", "learner alone"
"""The names of a trainer's two ceilings."""
ONE_CORE = "learner, one core"
TRAINER, FREE_NETWORK = "trainer", "trainer with a free network"


class Setup(NamedTuple):
    cpu: bool
    device: str
    cores: int
    execution: Execution


@dataclass(frozen=True, kw_only=True)
class Sizes(Config):
    env: str = "bigfish"
    """The Procgen game."""
    preset: Literal["paper", "fast"] = "paper"
    """The preset on Procgen. fast keeps its own rollouts and minibatches on a CPU too."""
    seeds: Count = 10
    """The trainer is measured with one seed and with this many, or as many as fit at once."""
    iterations: Count | None = None
    """Timed iterations of the trainer. Default: 4 on a CPU, else 62, which is 1M steps."""
    num_envs: Count | None = None
    """How many environments each seed plays in. By default, as many as the preset has."""
    rollout_steps: Count | None = None
    """Steps of each environment in an iteration. On a CPU, paper takes only 16."""
    minibatches: Count | None = None
    """Minibatches in an epoch. By default they keep the preset's size."""

    def timed_iterations(self, setup: Setup) -> int:
        return self.iterations or (4 if setup.cpu else 62)

    def batch(self, *, cpu: bool) -> dict[str, Any]:
        """The flags of training that size an iteration."""
        usual = PROCGEN.resolve(self.env, None, preset=self.preset).recorded
        length, count = int(usual["rollout_steps"]), int(usual["minibatches"])
        steps = self.rollout_steps or (16 if cpu and self.preset == "paper" else length)
        return {
            "preset": self.preset,
            "num_envs": self.num_envs or usual["num_envs"],
            "rollout_steps": steps,
            "minibatches": self.minibatches or max(1, steps * count // length),
        }


type Part = Callable[[Setup, Sizes], Iterator[Result]]


def find_setup() -> Setup:
    """Call this through `isolated`: a process that looks at a GPU takes most of its memory."""
    return Setup(machine.on_cpu(), machine.describe_device(), machine.cores(), Execution.choose())


def count_seeds(seeds: int) -> str:
    return f"{seeds} seed{'s' if seeds > 1 else ''}"
