"""The IMPALA network of the APDAC paper, with policy and value split after any stage."""

import math
import re
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, UInt8

from jaxrl_apdac.base.interface import InputError, Prediction, SettingError
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.convolution import convolution, residual
from jaxrl_apdac.kernels.fusing import narrow_product
from jaxrl_apdac.kernels.plain import Form
from jaxrl_apdac.kernels.pooling import max_pool, max_pool_with_winners
from jaxrl_apdac.networks.layers import ConvWeights, Memory, is_probed, linear

_CHANNELS = (16, 32, 32)
_STAGES = len(_CHANNELS)
_REDUCTION = 8
_SHARPNESS = 4  # multiplies the scores of places, so that small steps soon single one out
_GUESS_UNITS = 64

type Attention = bool | Callable[..., nn.Module]
"""True for squeeze-and-excitation, False for no attention, or what makes a block of the user's."""


def dense(features: int, gain: float, name: str, dtype: DTypeLike = jnp.float32) -> nn.Dense:
    return linear(features, kernel_init=nn.initializers.orthogonal(gain), dtype=dtype, name=name)


class _SqueezeExcite(nn.Module):
    """Channel attention: one gate per channel, from the channels' means."""

    kernels: Kernels

    @nn.compact
    def __call__(
        self, x: Float[Array, "B H W C"], means: Float[Array, "B C"]
    ) -> Float[Array, "B H W C"]:
        channels = x.shape[-1]
        init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        product = narrow_product if self.kernels.fusing else None
        layer = partial(linear, use_bias=False, kernel_init=init, dot_general=product)
        squeezed = layer(channels // _REDUCTION, name="down")(means)
        gate = nn.sigmoid(layer(channels, name="up")(nn.relu(squeezed)))
        self.sow("intermediates", "gate", gate)
        return x * gate.astype(x.dtype)[:, None, None]


def _attend(owner: "ResidualBlock | ImpalaStage", name: str, x: Array, means: Array) -> Array:
    """Apply an attention block. Only the built-in one reads `means`, those of `x`'s channels."""
    if not callable(attention := owner.attention):
        return _SqueezeExcite(owner.kernels or Kernels.for_this_device(), name=name)(x, means)
    try:
        block = attention(name=name)
    except TypeError as error:
        raise InputError(f"attention(name={name!r}) must make a Linen module: {error}") from error
    if not isinstance(block, nn.Module) or block.name != name:
        raise InputError(
            f"attention(name={name!r}) must make a new Linen module of that name, got {block!r}"
        )
    y = block(x)
    if (shape := getattr(y, "shape", type(y).__name__)) != x.shape:
        raise InputError(
            f"the attention block {type(block).__name__} must keep its input's shape {x.shape}, "
            f"but it returned {shape}"
        )
    return jnp.asarray(y, x.dtype)


class ResidualBlock(nn.Module):
    """relu(x) + conv(relu(conv(relu(x)))), with two 3×3 convolutions that run as one kernel."""

    attention: Attention = False
    kernels: Kernels | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
        kernels = self.kernels or Kernels.for_this_device()
        first, second = (ConvWeights(x.shape[-1], name=name)(x) for name in ("conv1", "conv2"))
        if not self.attention:
            return residual(x, first, second, kernels)
        hidden, _ = convolution(x, first, Form(relu=True, kernels=kernels))
        form = Form(relu=True, means=not callable(self.attention), kernels=kernels)
        y, means = convolution(hidden, second, form)
        # The skip carries the ReLU too, as in the authors' code.
        return nn.relu(x) + _attend(self, "se", y, means)


class ImpalaStage(nn.Module):
    """A 3×3 convolution fused with a max pool that halves the image, and residual blocks."""

    channels: int
    blocks: int = 2
    attention: Attention = False
    kernels: Kernels | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H2 W2 D"]:
        if not jnp.issubdtype(x.dtype, jnp.floating):
            raise InputError(f"a stage takes floats, such as frames / 255, but got {x.dtype}")
        kernels = self.kernels or Kernels.for_this_device()
        if self.attention:
            x = _attend(self, "se_in", x, x.mean((1, 2), dtype=jnp.float32))
        # The paper attends between the convolution and the pool. The built-in block only scales
        # each channel by a positive gate, so it can follow a pool that the convolution runs itself.
        pool_first = not callable(self.attention)
        form = Form(pool=pool_first, means=pool_first and bool(self.attention), kernels=kernels)
        x, means = convolution(x, ConvWeights(self.channels, name="conv")(x), form)
        if self.attention:
            x = _attend(self, "se_conv", x, means)
        if not pool_first:
            x = max_pool_with_winners(x) if kernels.pool_winners else max_pool(x)
        for number in range(1, self.blocks + 1):
            x = ResidualBlock(self.attention, kernels, name=f"res{number}")(x)
        return x


class _Focus(nn.Module):
    """A feature map's mean, beside its features at the place that it attends to.

    The previous action is guessed from that place alone, which draws the attention to the agent.
    What is there then says where things lie from the agent, wherever in the frame that is.
    """

    num_actions: int

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B 2*C"]:
        places = jax.lax.collapse(x, 1, 3).astype(jnp.float32)
        count, channels = places.shape[1:]
        query = self.param("query", nn.initializers.normal(0.1 / channels**0.5), (channels,))
        prior = self.param("prior", nn.initializers.zeros, (count,))
        scores = (places * query[None, None]).sum(-1) + prior[None]
        attended = (places * nn.softmax(_SHARPNESS * scores)[..., None]).sum(1)
        hidden = nn.relu(dense(_GUESS_UNITS, math.sqrt(2), "hidden")(attended))
        guess = dense(self.num_actions, 0.01, "guess_head")(hidden)
        self.sow("intermediates", "previous_action", guess)
        return jnp.concatenate([places.mean(1), attended], -1).astype(x.dtype)


class _Tower(nn.Module):
    """Stages `start` up to `stop`, and the embedding if the last stage is among them."""

    start: int
    stop: int
    num_actions: int
    attention: Attention
    width: float
    pooling: str
    embedding: int
    blocks: str
    memory: str
    kernels: Kernels

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for index in range(self.start, self.stop):
            channels = round(_CHANNELS[index] * self.width)
            attention = index == _STAGES - 1 and self.attention
            blocks = blocks_by_stage(self.blocks)[index]
            x = ImpalaStage(channels, blocks, attention, self.kernels, name=f"stage{index + 1}")(x)
        if self.stop < _STAGES:
            return x
        x = nn.relu(x)
        if self.pooling == "attention":
            x = _Focus(self.num_actions, name="focus")(x)
        else:
            x = x.mean((1, 2)) if self.pooling == "average" else x.reshape(x.shape[0], -1)
        x = nn.relu(dense(self.embedding, math.sqrt(2), "fc", x.dtype)(x)).astype(jnp.float32)
        if self.memory == "gru":
            # With the skip, what needs no memory is learned as quickly as without one.
            return x + Memory(nn.GRUCell(self.embedding, name="gru"), name="memory")(x)
        return x


def blocks_by_stage(text: str) -> list[int]:
    if not re.fullmatch(r"\d,\d,\d", str(text), re.ASCII):
        raise SettingError("blocks", f"must be three digits with commas, as in 2,2,2; got {text!r}")
    return list(map(int, text.split(",")))


class ActorCritic(nn.Module):
    """Policy logits and value from uint8 frames. The defaults give APDAC.

    PDAC is `attention=False`; PPO's network also has `shared_stages=3`, and DAAC's 0.
    """

    num_actions: int
    shared_stages: int = 2
    """With all three shared, so is the embedding."""
    attention: Attention = True
    """The block at four places in the third stage: squeeze-and-excitation if True, none if False.

    For a block of your own, pass its class, or anything else that makes a Linen module when it is
    called as `attention(name=...)`. The module maps (batch, height, width, channels) to that shape.
    """
    width: float = 1
    """Multiplies the channels of every convolution."""
    pooling: Literal["flatten", "average", "attention"] = "flatten"
    embedding: int = 256
    dtype: DTypeLike = jnp.float32
    """Of the convolutions and the embedding. Weights, gates and heads stay float32."""
    kernels: Kernels | None = None
    """By default, the fastest for JAX's default backend."""
    white: float | None = None
    """The value of white in float frames, such as 1 or 255. Without it, frames must be uint8."""
    blocks: str = "2,2,2"
    """How many residual blocks each stage has."""
    memory: Literal["none", "gru"] = "none"
    """A recurrent layer after each embedding."""
    frame_difference: bool = False
    """The channels hold two frames, and the older one is replaced by what has changed since."""

    def __post_init__(self) -> None:
        given: object = self.attention
        if isinstance(given, nn.Module):
            name = type(given).__name__
            raise InputError(
                f"attention is an instance of {name}, but each place needs a block of its own. "
                f"Pass the class {name}, or functools.partial({name}, ...) to set its fields."
            )
        if not callable(given) and not (isinstance(given, Real | np.bool_) and given in (0, 1)):
            raise InputError(
                f"attention must be True, False or the class of a Linen module, got {given!r}"
            )
        if self.memory not in ("none", "gru"):
            raise SettingError("memory", f"must be 'none' or 'gru', got {self.memory!r}")
        super().__post_init__()

    @nn.compact
    def __call__(self, frames: UInt8[Array, "B H W C"]) -> Prediction:
        tower = partial(
            _Tower,
            num_actions=self.num_actions,
            attention=self.attention,
            width=self.width,
            pooling=self.pooling,
            embedding=self.embedding,
            blocks=self.blocks,
            memory=self.memory,
            kernels=self.kernels or Kernels.for_this_device(),
        )
        trunk = tower(0, self.shared_stages)
        nn.share_scope(self, trunk)
        pixels = frames.astype(jnp.float32) / self._white(frames)
        policy = value = trunk(
            (_with_difference(pixels) if self.frame_difference else pixels).astype(self.dtype)
        )
        if self.shared_stages < _STAGES:
            policy = tower(self.shared_stages, _STAGES, name="policy")(policy)
            value = tower(self.shared_stages, _STAGES, name="value")(value)
        logits = dense(self.num_actions, 0.01, "policy_head")(policy)
        return Prediction(logits, dense(1, 1.0, "value_head")(value)[:, 0], policy)

    def _white(self, frames: Array) -> float:
        if frames.dtype == jnp.uint8 or is_probed(self):
            return 255
        if self.white is None:
            raise InputError(
                f"frames must be uint8, but these are {frames.dtype}. Convert them, or tell the "
                "network their scale, as in ActorCritic(..., white=1) for floats from 0 to 1."
            )
        return self.white


def _with_difference(pixels: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
    if pixels.shape[-1] % 2:
        raise SettingError(
            "frame_difference", f"needs two frames, but got {pixels.shape[-1]} channels"
        )
    older, newer = jnp.split(pixels, 2, -1)
    return jnp.concatenate([newer - older, newer], -1)


class OrderClassifier(nn.Module):
    """Guesses which of two frames of one level came first."""

    hidden: int
    """Units of the hidden layer; 0 makes it linear."""

    @nn.compact
    def __call__(
        self, embedding: Float[Array, "B E"], partner: Float[Array, "B E"]
    ) -> Float[Array, "B 2"]:
        x = jnp.concatenate([embedding, partner], -1)
        if self.hidden:
            x = nn.relu(dense(self.hidden, math.sqrt(2), "hidden")(x))
        return dense(2, 1.0, "out")(x)
