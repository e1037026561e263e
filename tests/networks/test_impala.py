import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.networks.impala import ActorCritic
from jaxrl_apdac.ops.trees import size_of, to_named

FRAMES = np.random.default_rng(0).integers(256, size=(4, 64, 64, 3), dtype=np.uint8)


def shapes(**options):
    return jax.eval_shape(ActorCritic(15, **options).init, jax.random.key(0), FRAMES)["params"]


@pytest.fixture(scope="module")
def params():
    init = jax.jit(ActorCritic(15).init, compiler_options={"xla_backend_optimization_level": 0})
    return init(jax.random.key(0), FRAMES)["params"]


def outputs_and_gradient(params, **options):
    def loss(params):
        out = ActorCritic(15, **options).apply({"params": params}, FRAMES)
        return out.value.sum() + 100 * out.logits[:, 0].sum(), out

    with jax.default_matmul_precision("highest"):
        grads, out = jax.jit(jax.grad(loss, has_aux=True))(params)
    return out, grads


@pytest.fixture(scope="module")
def plain(params):
    return outputs_and_gradient(params, kernels=Kernels())


def relative_error(tree, reference):
    return optax.tree.norm(optax.tree.sub(tree, reference)) / optax.tree.norm(reference)


def test_initial_weights_follow_the_authors(params):
    for name, array in to_named(params).items():
        layer, kind = name.split(".")[-2:]
        if kind == "bias":
            assert not array.any()
        elif array.ndim == 4 or layer in ("down", "up"):
            fan = 9 * sum(array.shape[2:]) / 6 if array.ndim == 4 else len(array)
            assert 0.9 < np.abs(array).max() * np.sqrt(fan) <= 1 + 1e-6, name
        else:
            gain = {"fc": np.sqrt(2), "policy_head": 0.01, "value_head": 1}[layer]
            np.testing.assert_allclose(array.T @ array / gain**2, np.eye(array.shape[1]), atol=1e-4)


def test_the_accelerators_kernels_equal_the_plain_ones(params, plain):
    out, grads = outputs_and_gradient(params, kernels=Kernels.for_platform("gpu"))
    chex.assert_trees_all_close(out, plain[0], atol=1e-5)
    assert relative_error(grads, plain[1]) < 1e-3


def test_bfloat16_stays_near_float32_and_returns_float32(params, plain):
    out, grads = outputs_and_gradient(
        params, dtype=jnp.bfloat16, kernels=Kernels.for_platform("gpu")
    )
    assert {leaf.dtype for leaf in jax.tree.leaves((out, grads))} == {jnp.dtype("float32")}
    assert 1e-5 < relative_error(out.logits, plain[0].logits) < 0.03
    assert relative_error(out.value, plain[0].value) < 0.05
    assert relative_error(grads, plain[1]) < 0.2


@pytest.mark.parametrize(("width", "channels"), [(0.25, 8), (1.5, 48), (2, 64)])
def test_attention_reduces_by_eight_at_any_width(width, channels):
    stage = shapes(width=width)["policy"]["stage3"]
    for block in (stage["se_in"], stage["se_conv"], stage["res1"]["se"], stage["res2"]["se"]):
        assert block["down"]["kernel"].shape == (channels, channels // 8)


@pytest.mark.parametrize("shared", [0, 1, 2])
def test_unshared_stages_exist_once_on_each_side(shared):
    tree, stages = shapes(shared_stages=shared), ["stage1", "stage2", "stage3"]
    assert set(tree) == {*stages[:shared], "policy", "value", "policy_head", "value_head"}
    assert set(tree["policy"]) == set(tree["value"]) == {*stages[shared:], "fc"}


def test_sharing_all_stages_shares_the_embedding_and_keeps_attention():
    # PPO's network, and four gates of 32·4 + 4·32 weights.
    assert size_of(shapes(shared_stages=3)) == 626_256 + 4 * 256


def test_average_pooling_feeds_one_number_per_channel():
    assert shapes(pooling="average", width=2)["value"]["fc"]["kernel"].shape == (64, 256)
