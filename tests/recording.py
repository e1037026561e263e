"""Runs trainers and evaluations without computing, and notes which jitted programs they call."""

import sys
from contextlib import nullcontext
from functools import partial

import jax
import numpy as np

from jaxrl_apdac.training.evaluate import Evaluator

JITTED = type(jax.jit(abs))
AFTER_THE_WARM_UP = 10**6


class Recorded:
    """Stands in for a jitted function. It notes its first call on each shape, and returns ones."""

    def __init__(self, calls, tracing, function):
        self._calls, self._tracing, self._function = calls, tracing, function

    def __getattr__(self, name):
        return getattr(self._function, name)

    def __call__(self, *arguments, **keywords):
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((arguments, keywords))):
            return self._function(*arguments, **keywords)
        shapes = jax.tree.map(shape_of, (arguments, keywords))
        self._calls.setdefault((self, signature(arguments, keywords)), shapes)
        with self._tracing():
            results = self._function.eval_shape(*shapes[0], **shapes[1])
        return jax.tree.map(ones_like, results)


def ones_like(shape):
    """They take no memory, even for a whole replay."""
    if jax.dtypes.issubdtype(shape.dtype, jax.dtypes.prng_key):
        return jax.numpy.broadcast_to(jax.random.key(1), shape.shape)
    return np.broadcast_to(np.ones((), shape.dtype), shape.shape)


def shape_of(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype) if hasattr(x, "dtype") else x


def signature(arguments, keywords):
    def kind(x):
        if type(x) is int or getattr(x, "weak_type", False):
            return "a Python number"
        return (x.shape, str(x.dtype)) if hasattr(x, "dtype") else x

    leaves, structure = jax.tree.flatten((tuple(arguments), keywords))
    return structure, tuple(map(kind, leaves))


def record_calls(monkeypatch, tracing=nullcontext):
    """From now on, (function, signature) -> arguments. This includes the environments' programs."""
    calls, jit = {}, jax.jit
    record = partial(Recorded, calls, tracing)
    monkeypatch.setattr(jax, "jit", lambda *args, **options: record(jit(*args, **options)))
    for module in [x for name, x in sys.modules.items() if name.startswith("jaxrl_apdac.envs.")]:
        for name, value in list(vars(module).items()):
            if isinstance(value, JITTED):
                monkeypatch.setattr(module, name, record(value))
    return calls


def train_once(experiment, seeds):
    collector = experiment.trainer.start(
        range(seeds), AFTER_THE_WARM_UP, None, fresh_games=False, tick=ignore
    )
    collector.advance(ignore)
    return [collector.weights(index) for index in range(seeds)]


def evaluate_one_step(monkeypatch, experiment, weights):
    """A point of the curves and the final score, from episodes that end after a step."""
    play = Evaluator.play_scenes

    def cut_short(make_env, scenes):
        env = make_env(scenes)
        step = env.step
        env.step = lambda *args: step(*args)._replace(truncated=np.ones(len(scenes), bool))
        return env

    def play_briefly(self, make_env, *arguments, **keywords):
        return play(self, partial(cut_short, make_env), *arguments, **keywords)

    monkeypatch.setattr(Evaluator, "play_scenes", play_briefly)
    for evaluate in (experiment.evaluation.curve, experiment.evaluation.score):
        evaluate(range(len(weights)), AFTER_THE_WARM_UP, weights, ignore)


def ignore(share):
    pass
