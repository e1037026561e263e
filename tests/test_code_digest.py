import runpy

import optax
import pytest

from jaxrl_apdac.base.code_digest import digest_of_code

CODE = '''
import argparse
from functools import partial

import flax.linen as nn
import gymnasium
import jax
import numpy as np
import optax

from jaxrl_apdac import ppo

HERE = __file__
SCALE = 0.1
TABLE = {"used": 1, "unused": 2}
FLAGS = argparse.Namespace(cost=3, seeds=10)
MASK = np.array([1.0, 0.0])
calls, made = [], 0


@jax.jit
def helper(x, power=2):
    """Raises."""
    return x**power


def loss(x):
    calls.append(x)
    if x > 0:
        x = x + TABLE["used"]
    x = x * FLAGS.cost
    return SCALE * helper(x) * MASK, HERE


def another_method():
    return 7


class Net(nn.Module):
    hidden: int = 4

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.hidden, kernel_init=nn.initializers.normal(0.5))(x)


class Game(gymnasium.Env):
    opened, prize = 0, 5

    def __init__(self):
        global made
        made += 1
        Game.opened += 1

    def step(self, action):
        return float(action == 0) * self.prize


optimizer = optax.adam(optax.linear_schedule(0.01, 0, 1000))
parts = partial(ppo, loss=loss, optimizer=optimizer), Net(), lambda: Game()
'''


def load(folder, old="", new=""):
    assert old in CODE
    folder.mkdir()
    (folder / "mine.py").write_text(CODE.replace(old, new) if old else CODE)
    return runpy.run_path(str(folder / "mine.py"), run_name=folder.name)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 0.1", "SCALE = 0.2"),
        ("x**power", "x*power"),
        ("power=2", "power=3"),
        ('"used": 1', '"used": 4'),
        ("cost=3", "cost=4"),
        ("[1.0, 0.0]", "[0.0, 1.0]"),
        ("    x = x * FLAGS.cost", "        x = x * FLAGS.cost"),
        ("normal(0.5)", "normal(0.25)"),
        ("hidden: int = 4", "hidden: int = 5"),
        ("action == 0", "action != 0"),
        ("0, 5", "0, 6"),
        ("0, 1000", "0, 2000"),
        ("optax.adam(", "optax.adamw("),
    ],
)
def test_a_change_in_what_the_code_does_changes_the_digest(tmp_path, old, new):
    before, after = load(tmp_path / "first"), load(tmp_path / "second", old, new)
    assert digest_of_code(*before["parts"]) != digest_of_code(*after["parts"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("\ndef ", "\n# A comment.\n\ndef "),
        ('"""Raises."""', '"""Raises to a power."""'),
        ("return 7", "return 8"),
        (
            "SCALE * helper(x) * MASK",
            "(\n        SCALE\n        * helper(x)\n        * MASK\n    )",
        ),
        ('"unused": 2', '"unused": 3'),
        ("seeds=10", "seeds=20"),
        ("helper", "raised"),
    ],
)
def test_a_move_a_comment_or_an_edit_of_unused_code_does_not(tmp_path, old, new):
    before, after = load(tmp_path / "first"), load(tmp_path / "second", old, new)
    assert digest_of_code(*before["parts"]) == digest_of_code(*after["parts"])


def test_running_the_code_does_not_change_its_digest(tmp_path):
    code = load(tmp_path / "first")
    before = digest_of_code(*code["parts"])
    code["loss"](1.0), code["Game"]()
    assert digest_of_code(*code["parts"]) == before


def test_optimisers_count_by_their_kind_and_arguments():
    makers = [
        lambda: optax.sgd(0.1),
        lambda: optax.sgd(0.2),
        lambda: optax.sgd(0.1, momentum=0.9),
        lambda: optax.adam(0.1),
        lambda: optax.adam(0.1, b2=0.99),
        lambda: optax.chain(optax.clip(1.0), optax.adam(0.1)),
        lambda: optax.inject_hyperparams(optax.adam)(0.1),
        lambda: optax.inject_hyperparams(optax.adam)(0.2),
        lambda: optax.MultiSteps(optax.adam(0.1), 2).gradient_transformation(),
        lambda: optax.MultiSteps(optax.adam(0.1), 4).gradient_transformation(),
    ]
    digests = [digest_of_code(make()) for make in makers]
    assert len(set(digests)) == len(makers)
    assert digests == [digest_of_code(make()) for make in makers]
