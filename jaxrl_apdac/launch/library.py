"""The commands that train and evaluate, as functions."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import optax

from jaxrl_apdac.base.config import convert_all, settings_of
from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.base.paths import parse_path

if TYPE_CHECKING:
    from jaxrl_apdac.envs.control.task import Task
    from jaxrl_apdac.launch.evaluation import Evaluated


def train(
    env: "str | Task | Callable[[], Any]",
    algo: str | Method | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: optax.GradientTransformation | str | None = None,
    callback: Callable[[int, dict[str, float]], object] | None = None,
    quiet: bool = False,
    **flags: Any,
) -> Path:
    """Train or resume as the commands do, and return the run's folder.

    Args:
        env: Whatever `--env` takes, a function that makes a Gymnasium environment, or a `Task`.
        algo: Whatever `--algo` takes, or a `Method`. By default it is `april` on control tasks and
            Atari, and otherwise `apdac`.
        network: For the PPO family, in place of `ActorCritic`.
        optimizer: Whatever `--optimizer` takes. The PPO family also takes one of Optax's.
        callback: Is given a seed's number and each row of its metrics. If it returns true or
            raises, the run is saved and stops.
        quiet: Print neither settings nor progress.
        **flags: The command's other flags, such as `seeds=10` or `steps="25M"`.

    Raises:
        InputError: Before anything is written, if something cannot be used.
        FloatingPointError: If a seed diverged. The others have finished.
    """
    # These import Gymnasium, which sets environment variables.
    from jaxrl_apdac.families.ppo.replacements import with_replacements
    from jaxrl_apdac.families.registry import build_experiment, resolve
    from jaxrl_apdac.launch.training import train_in_program

    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of (seed, metrics), got {callback!r}")
    if isinstance(optimizer, str):
        flags, optimizer = flags | {"optimizer": optimizer}, None
    settings = resolve(None, env, algo, flags, resuming=True)
    settings = with_replacements(settings, flags, network, optimizer)
    return train_in_program(settings, build_experiment, quiet=quiet, callback=callback)


def evaluate(
    run: str | PathLike[str],
    *,
    env: "str | Task | Callable[[], Any] | None" = None,
    algo: str | Method | None = None,
    network: nn.Module | None = None,
    sets: str | Sequence[str] = (),
    quiet: bool = False,
    **flags: Any,
) -> "Evaluated":
    """Score and film saved policies as the command does. The run's own scores stay as they are.

    Args:
        run: A run's folder as `train` returns it, one seed's folder, a `policy.safetensors`, or
            `pretrained:NAME`.
        env: What `train` was given, if that was a `Task` or a function.
        algo: What `train` was given, if that was a `Method` with a network of its own.
        network: What `train` was given, if anything.
        sets: The sets to play, such as `test`. By default they are all of the run's.
        quiet: Do not print the episodes.
        **flags: The command's other flags, such as `episodes=10` or `video=True`.

    Returns:
        Its `returns` holds every episode's return by set and then by seed, and its `files` the
        paths of the tables and films.
    """
    from jaxrl_apdac.launch.display import forgiving_output
    from jaxrl_apdac.launch.evaluation import EvaluationOptions, evaluate_run

    given: dict[str, Any] = convert_all(flags, settings_of(EvaluationOptions))
    options = EvaluationOptions(sets=(sets,) if isinstance(sets, str) else tuple(sets), **given)
    say: Callable[[str], None] = (lambda text: None) if quiet else print
    with forgiving_output():
        return evaluate_run(parse_path(run), options, say, env=env, algo=algo, network=network)
