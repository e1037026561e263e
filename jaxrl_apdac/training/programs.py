"""The trainers' compiled functions, with the shapes on which training calls them.

They can then be compiled, and their costs read, without any data and without running them.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxrl_apdac.base.interface import Rollout, Tree
from jaxrl_apdac.training.replay_trainer import ReplayTrainer
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer
from jaxrl_apdac.training.seeds import Batching

_PYTHON_INT = jax.ShapeDtypeStruct((), np.int32, weak_type=True)
_LEVEL_TAGS = ("level", "episode_step")


class Program(NamedTuple):
    name: str
    role: Literal["acting", "learning", "bookkeeping"]
    function: Any
    """What `jax.jit` returned."""
    arguments: tuple[Tree, ...]
    """Their shapes and dtypes."""
    seeds: int
    """How many seeds one call handles."""
    samples: int
    """How many frames or transitions it handles for each."""


def rollout_programs(
    trainer: RolloutTrainer, obs: Tree, minibatch: int, seeds: int
) -> Iterator[Program]:
    """The programs of an iteration, for a group of `seeds`. `obs` is one observation's shape."""
    acting, learning = trainer.execution.acting, trainer.execution.learning
    shape, key, obs = (trainer.length, trainer.num_envs), _key(), _rows(obs, trainer.num_envs)
    state, frames, keys = _packed(acting, seeds, (trainer.template, obs, key))
    buffer = jax.eval_shape(trainer.new_buffer, state, frames, keys)
    arguments = (buffer, trainer.acting_leaves(state, frames), frames, keys)
    yield Program("act", "acting", trainer.act, arguments, _in_a_pack(acting, seeds), shape[1])

    seen, action, extras = jax.eval_shape(lambda rows: acting.unpack([rows])[0], buffer[1])
    columns: list[Tree] = [jax.ShapeDtypeStruct(shape, x) for x in ("float32", bool, "int32")]
    reward, flag, tag = columns
    extras |= dict.fromkeys(_LEVEL_TAGS, tag)
    extras |= {"final_value": reward} if trainer.bootstraps else {}
    kept = _rows(seen, trainer.kept_rollouts) if trainer.kept_rollouts else None
    rollout = Rollout(seen, action, reward, flag, flag, extras, obs, kept_obs=kept)
    arguments = _packed(learning, seeds, (trainer.template, rollout, key))
    seeds, samples = _in_a_pack(learning, seeds), trainer.steps_per_iteration
    if trainer.steps:
        yield Program("begin an update", "bookkeeping", trainer.begin, arguments, seeds, samples)
    else:
        yield Program("update", "learning", trainer.begin, arguments, seeds, samples)
    work, _ = jax.eval_shape(trainer.begin, *arguments)
    for number, step in enumerate(trainer.steps, 1):
        name = "minibatch" + (f" of phase {number}" if len(trainer.steps) > 1 else "")
        yield Program(name, "learning", step, (work, arguments[1], _PYTHON_INT), seeds, minibatch)
    yield Program("end an update", "bookkeeping", trainer.end, (work,), seeds, samples)


def replay_programs(trainer: ReplayTrainer, seeds: int) -> Iterator[Program]:
    """The programs that run the networks, for a group of `seeds`."""
    cadence, num_envs = trainer.cadence, trainer.replay.num_envs
    one_seed = (*trainer.template, _rows(trainer.replay.obs, num_envs), _key())
    state, replay, obs, key = _packed(trainer.batching, seeds, one_seed)
    seeds = _in_a_pack(trainer.batching, seeds)
    yield Program("act", "acting", trainer.act, (state, obs, key, _PYTHON_INT), seeds, num_envs)
    samples = cadence.batch_size
    if cadence.interleaved:
        numbers = cadence.updates_during(cadence.rollout_steps - 1)  # no step has more
        name = "update" if len(numbers) == 1 else f"{len(numbers)} updates"
        arguments = (state, replay, key, jax.ShapeDtypeStruct(numbers.shape, numbers.dtype))
        yield Program(
            name, "learning", trainer.learn_some, arguments, seeds, len(numbers) * samples
        )
    else:
        name, samples = f"{cadence.updates} updates", cadence.updates * samples
        yield Program(name, "learning", trainer.learn, (state, replay, key), seeds, samples)


def rehearse(trainer: RolloutTrainer | ReplayTrainer, obs: Tree) -> None:
    """Trace an iteration on shapes alone, so that a mistake in a user's code leaves no run."""
    if isinstance(trainer, RolloutTrainer):
        programs = list(rollout_programs(trainer, obs, minibatch=0, seeds=1))
    else:
        programs = list(replay_programs(trainer, seeds=1))
        state, seen, key, _ = arguments = programs[0].arguments
        action, extras = jax.eval_shape(trainer.act, *arguments)
        reward, flag = (jax.ShapeDtypeStruct((trainer.replay.num_envs,), x) for x in ("f4", bool))
        step = _packed(
            trainer.batching, 1, {"reward": reward, "terminated": flag, "truncated": flag}
        )
        steps = [step | {"obs": seen, "action": action, "extras": extras}]
        jax.eval_shape(trainer.observe, state, steps * trainer.cadence.rollout_steps, seen, key)
    for program in programs:
        jax.eval_shape(program.function, *program.arguments)


def working_bytes(compiled: jax.stages.Compiled) -> int:
    """What a call allocates beside its arguments, by the compiler's count, if it gives one."""
    if (count := compiled.memory_analysis()) is None:
        return 0
    return int(count.temp_size_in_bytes + count.output_size_in_bytes - count.alias_size_in_bytes)


def _key() -> Tree:
    return jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))


def _rows(shapes: Tree, count: int) -> Tree:
    return jax.tree.map(lambda x: x.update(shape=(count, *x.shape)), shapes)


def _packed(batching: Batching, seeds: int, shapes: Tree) -> Tree:
    return _rows(shapes, seeds) if batching.mode == "vmap" else shapes


def _in_a_pack(batching: Batching, seeds: int) -> int:
    return seeds if batching.mode == "vmap" else 1
