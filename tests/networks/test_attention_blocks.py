"""`ActorCritic` with a user's attention block."""

from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_apdac import ActorCritic, InputError

FRAMES = np.random.default_rng(0).integers(256, size=(3, 24, 24, 3), dtype=np.uint8)


class SqueezeExcite(nn.Module):
    reduction: int

    @nn.compact
    def __call__(self, x):
        channels = x.shape[-1]
        hidden = nn.Dense(channels // self.reduction, use_bias=False, name="down")(x.mean((1, 2)))
        gate = nn.sigmoid(nn.Dense(channels, use_bias=False, name="up")(nn.relu(hidden)))
        return x * gate[:, None, None]


class Applying(nn.Module):
    function: object

    def __call__(self, x):
        return self.function(self, x)


def network(attention, **options):
    return ActorCritic(3, shared_stages=3, attention=attention, width=0.5, embedding=8, **options)


def shapes(attention, **options):
    return jax.eval_shape(network(attention, **options).init, jax.random.key(0), FRAMES)["params"]


def test_a_users_squeeze_and_excitation_gives_the_built_in_outputs_and_gradients():
    users, random = partial(SqueezeExcite, 8), np.random.default_rng(1)
    assert shapes(users) == shapes(True)
    params = jax.tree.map(lambda x: np.float32(random.normal(0, 0.15, x.shape)), shapes(True))

    def gradient_and_output(attention):
        def loss(params):
            output = network(attention).apply({"params": params}, FRAMES)
            return output.value.sum() + output.logits[:, 0].sum(), output

        with jax.default_matmul_precision("highest"):
            return jax.jit(jax.grad(loss, has_aux=True))(params)

    ours, theirs = gradient_and_output(True), gradient_and_output(users)
    assert np.abs(ours[0]["stage3"]["se_conv"]["up"]["kernel"]).max() > 1e-3
    chex.assert_trees_all_close(theirs, ours, rtol=1e-3, atol=1e-5)


def test_a_block_stands_before_the_pool_and_cannot_widen_the_precision():
    seen = []

    def widen(block, x):
        seen.append(("/".join(block.path), x.shape[1], x.dtype))
        return x.astype(jnp.float32)

    shapes(partial(Applying, widen), dtype=jnp.bfloat16)
    sides = {"se_in": 6, "se_conv": 6, "res1/se": 3, "res2/se": 3}
    assert seen == [(f"stage3/{name}", side, jnp.bfloat16) for name, side in sides.items()]


def test_zero_and_one_stand_for_false_and_true():
    assert shapes(1) == shapes(np.True_) == shapes(True) != shapes(False) == shapes(0)


@pytest.mark.parametrize(
    ("attention", "message"),
    [
        (SqueezeExcite(8), r"instance of SqueezeExcite.*functools.partial\(SqueezeExcite"),
        ("cbam", "must be True, False or the class of a Linen module, got 'cbam'"),
        (None, "got None"),
        (2, "got 2"),
        (SqueezeExcite, "must make a Linen module.*reduction"),
        (nn.relu, "must make a Linen module"),
        (lambda name: nn.relu, "must make a new Linen module of that name"),
        (partial(nn.Dense, 5), r"Dense must keep its input's shape \(3, 6, 6, 16\).*6, 5\)"),
        (partial(Applying, lambda block, x: (x, x)), "returned tuple"),
    ],
)
def test_what_cannot_be_an_attention_block_is_refused(attention, message):
    with pytest.raises(InputError, match=message):
        shapes(attention)
