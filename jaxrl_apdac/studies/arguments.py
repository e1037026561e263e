"""From the arguments of `jaxrl_apdac.train` to a run."""

from collections.abc import Mapping

import flax.linen as nn
import optax

from jaxrl_apdac.checks import choose, plain_name
from jaxrl_apdac.envs.atari import emulator
from jaxrl_apdac.envs.control.task import Task
from jaxrl_apdac.envs.control.tasks import TASKS
from jaxrl_apdac.envs.custom.gym_source import Factory
from jaxrl_apdac.envs.procgen import GAMES
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.studies import april_presets, atari_settings
from jaxrl_apdac.studies.catalog import Run, checked_values, is_gymnasium, run_from
from jaxrl_apdac.studies.on_policy import OURS, Own
from jaxrl_apdac.studies.on_policy_settings import CONFIGS


def run_with(
    env: str | Task | Factory,
    algo: str | None,
    network: nn.Module | None,
    optimizer: optax.GradientTransformation | None,
    flags: Mapping[str, object],
) -> Run:
    if not isinstance(network, nn.Module | None):
        raise InputError(f"network must be an instance of a Linen module, got {network!r}")
    if not isinstance(optimizer, optax.GradientTransformation | None):
        raise InputError(f"optimizer must be such as optax.adam(1e-3), got {optimizer!r}")
    values, own = {**flags} | ({"algo": algo} if algo else {}), Own(network, optimizer)
    if isinstance(env, Task) or _is_for_april(env, algo):
        if own != OURS:
            raise InputError("train takes a network or an optimizer for the PPO family only")
        if isinstance(env, Task):
            return run_from("april", values | {"env": env.name}, env)
        if not isinstance(env, str):
            raise InputError("APRiL needs a Task: see jaxrl_apdac.environments.gymnasium_task")
        return run_from("april", values | {"env": env})
    for name in checked_values("apdac", values).keys() & own.replaced().keys():
        raise InputError(f"{name} does not apply to your own {own.replaced()[name]}")
    if isinstance(env, str):
        return run_from("apdac", values | {"env": env}, None, own)
    return run_from("apdac", values | {"env": ""}, env, own)


def _is_for_april(env: str | Factory, algo: str | None) -> bool:
    if algo:
        known = [*CONFIGS, *april_presets.ALGORITHMS, *atari_settings.ALGORITHMS]
        return choose("algorithm", algo, known) not in CONFIGS
    if not isinstance(env, str) or plain_name(env) in GAMES:
        return False
    if is_gymnasium(env):
        return plain_name(emulator.bare_name(env)) in map(plain_name, emulator.games())
    if plain_name(env) not in TASKS:
        choose("environment", env, [*GAMES, *TASKS, *emulator.games()])
    return True
