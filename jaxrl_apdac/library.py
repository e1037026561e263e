"""The training commands, as a function."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import optax

if TYPE_CHECKING:
    from jaxrl_apdac.envs.control.task import Task


def train(
    env: "str | Task | Callable[[], Any]",
    algo: str | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: optax.GradientTransformation | None = None,
    quiet: bool = False,
    **flags: Any,
) -> Path:
    """Train or resume as the commands do, and return the run's folder.

    Args:
        env: Whatever `--env` takes, a function that makes a Gymnasium environment, or a `Task`.
        algo: As `--algo`. By default `april` on control tasks and Atari, and else `apdac`.
        network: For the PPO family, in place of `ActorCritic`.
        optimizer: For the PPO family, in place of Adam.
        quiet: Print neither settings nor progress.
        **flags: The command's other flags, such as `seeds=10` or `steps="25M"`.

    Raises:
        InputError: Before anything is written, if something cannot be used.
        FloatingPointError: If a seed diverged. The others have finished.
    """
    # These import Gymnasium, which sets environment variables.
    from jaxrl_apdac.console.training import train_in_program
    from jaxrl_apdac.families.procgen.replacements import with_replacements
    from jaxrl_apdac.families.registry import build_experiment, resolve

    settings = with_replacements(resolve(None, env, algo, flags), flags, network, optimizer)
    return train_in_program(settings, build_experiment, quiet=quiet)
