"""APRiL's networks for continuous control: attention, actors and the critic."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, UInt8

from jaxrl_apdac.base.interface import Tree
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.convolution import product_at_each_pixel
from jaxrl_apdac.kernels.fusing import computed_once, weigh_channels
from jaxrl_apdac.kernels.plain import Form
from jaxrl_apdac.kernels.xla_convolution import depth_to_space
from jaxrl_apdac.networks.layers import Conv, NormRelu, checked_output, linear, weights_only
from jaxrl_apdac.networks.running import apply
from jaxrl_apdac.ops.images import masked, scaled_pixels
from jaxrl_apdac.ops.returns import Moments

_OUTPUT_LIMIT = 0.003
_STATE_LIMIT = 5.0


type Layers = Sequence[tuple[int, int, int]]
"""Each convolution's channels, kernel size and stride."""


class Layer(NamedTuple):
    channels: int
    size: int
    stride: int = 1


def normalize_state(moments: Moments, state: Float[Array, "B S"]) -> Float[Array, "B S"]:
    scaled = (state.astype(jnp.float32) - moments.mean[None]) * jax.lax.rsqrt(
        moments.variance[None] + 1e-8
    )
    return jnp.clip(scaled, -_STATE_LIMIT, _STATE_LIMIT)


def _hidden(x: Array, widths: Sequence[int], dtype: DTypeLike = jnp.float32) -> Array:
    init = nn.initializers.glorot_uniform()
    for number, width in enumerate(widths, 1):
        x = linear(width, kernel_init=init, dtype=dtype, name=f"dense{number}")(x)
        x = nn.relu(nn.LayerNorm(name=f"norm{number}")(x))
    return x


def output_layer(x: Array, width: int, name: str = "out", **options: Any) -> Array:
    def init(key: Array, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -_OUTPUT_LIMIT, _OUTPUT_LIMIT)

    return linear(width, kernel_init=init, bias_init=init, name=name, **options)(x)


class Critic(nn.Module):
    hidden: Sequence[int] = (64, 64)

    @nn.compact
    def __call__(
        self, state: Float[Array, "B S"], action: Float[Array, "B A"]
    ) -> Float[Array, " B"]:
        return output_layer(_hidden(jnp.concatenate([state, action], -1), self.hidden), 1)[:, 0]


class StateAttention(nn.Module):
    hidden: Sequence[int] = (256,)

    @nn.compact
    def __call__(self, state: Float[Array, "B S"]) -> Float[Array, "B S"]:
        return nn.softmax(output_layer(_hidden(state, self.hidden), state.shape[-1]))


class StateActor(nn.Module):
    num_actions: int
    hidden: Sequence[int] = (256,)
    scale_attention: bool = True
    """Multiply by the state's size, so that uniform attention changes nothing."""

    @nn.compact
    def __call__(
        self, state: Float[Array, "B S"], attention: Float[Array, "B S"]
    ) -> Float[Array, "B A"]:
        gain = state.shape[-1] if self.scale_attention else 1
        return output_layer(_hidden(gain * attention * state, self.hidden), self.num_actions)


def _convolve(
    module: "PixelAttention | PixelActor", x: Array, padding: Literal["same", "valid"], local: bool
) -> Array:
    """The norms take their statistics from each pixel if `local`, else from the whole map."""
    kernels = module.kernels or Kernels.for_this_device()
    for number, (channels, size, stride) in enumerate(module.layers, 1):
        x = Conv(channels, size, padding, module.dtype, kernels, stride, name=f"conv{number}")(x)
        x = NormRelu(local, kernels, name=f"norm_conv{number}")(x)
    return x


class PixelAttention(nn.Module):
    """A mask in (0, 1). Behind strides, each output position gives a whole block of pixels."""

    layers: Layers = ((32, 8, 1), (32, 5, 1), (64, 3, 1))
    centre: bool = True
    """Subtract each image's median colour."""
    local_norm: bool = True
    """So that what else is in view does not change how an object is seen."""
    dtype: DTypeLike = jnp.float32
    """Of the hidden layers. Weights, statistics and outputs stay float32."""
    kernels: Kernels | None = None
    frames: int = 1
    """Above 1, each of so many stacked frames is seen alone, and has its mask along a last axis."""

    @nn.compact
    def __call__(self, image: UInt8[Array, "B H W C"]) -> Float[Array, "B H W ..."]:
        if self.frames == 1:
            return self._mask(image)
        masks = self._mask(jnp.concatenate(jnp.split(image, self.frames, axis=-1)))
        return jnp.stack(jnp.split(masks, self.frames), axis=-1)

    def _mask(self, image: UInt8[Array, "B H W C"]) -> Float[Array, "B H W"]:
        block = math.prod(stride for _, _, stride in self.layers)
        x = scaled_pixels(image, centre=self.centre)
        features = _convolve(self, x, "same", self.local_norm)
        kernels = self.kernels or Kernels.for_this_device()
        logits = output_layer(features, block**2, dot_general=_last_product(block, kernels))
        blocks = computed_once(nn.sigmoid(logits), kernels)
        mask = depth_to_space(blocks, block)[:, : image.shape[1], : image.shape[2], 0]
        return computed_once(mask, kernels)


def joined(attention: Array) -> Array:
    """Where frames have masks of their own, make one that shows whatever any of them shows."""
    return attention.max(-1) if attention.ndim == 4 else attention


def _last_product(block: int, kernels: Kernels) -> Callable[..., Array] | None:
    """The fastest way to multiply in the attention's output layer. None is a matrix product."""
    if block == 1:
        return weigh_channels if kernels.fusing else None
    return partial(product_at_each_pixel, form=Form(kernels=kernels)) if kernels.native else None


class PixelActor(nn.Module):
    """Actions before tanh, from a masked image. Its fields are as in `PixelAttention`."""

    num_actions: int
    layers: Layers = ((18, 7, 1), (32, 5, 1), (32, 3, 1))
    hidden: Sequence[int] = (256,)
    centre: bool = True
    dtype: DTypeLike = jnp.float32
    kernels: Kernels | None = None
    mask_channel: bool = False
    """Also read the mask itself, which shows an object's outline whatever its colour."""
    silhouettes: bool = False
    """Read the masks alone, and nothing of the image."""

    @nn.compact
    def __call__(
        self, image: UInt8[Array, "B H W C"], attention: Float[Array, "B H W ..."] | None
    ) -> Float[Array, "B A"]:
        x = scaled_pixels(image, centre=self.centre)
        if attention is not None and self.silhouettes:
            x = attention.reshape(*image.shape[:3], -1)
        elif attention is not None:
            x = masked(x, joined(attention), append_mask=self.mask_channel)
        # A local norm would amplify what the mask has dimmed.
        x = _convolve(self, x, "valid", local=False).reshape(x.shape[0], -1)
        return output_layer(_hidden(x, self.hidden, self.dtype), self.num_actions)


class AprilNetworks(NamedTuple):
    """An agent takes part if it has an actor. Each has a critic of its own."""

    pixel_actor: nn.Module | None = None
    """(uint8 images, their attention or None) -> actions before tanh."""
    pixel_attention: nn.Module | None = None
    """(uint8 images) -> (batch, height, width), from 0 to 1, or that for each stacked frame."""
    state_actor: nn.Module | None = None
    """(normalised states, their attention) -> actions before tanh."""
    state_attention: nn.Module = StateAttention()
    """(normalised states) -> weights of the same shape, which sum to 1."""
    critic: nn.Module = Critic()
    """(normalised states, actions) -> (batch,)."""


@dataclass(frozen=True)
class Actor:
    """An actor network behind its attention, if it has any. Weights go by these two names."""

    actor: nn.Module
    attention: nn.Module | None

    def init(self, key: Array, inputs: Array) -> Tree:
        actor_key, attention_key = jax.random.split(key)
        params = {}
        if self.attention:
            params["attention"] = weights_only(self.attention.init(attention_key, inputs))
        arguments = self._arguments(inputs, self.attend(params, inputs))
        return params | {"actor": weights_only(self.actor.init(actor_key, *arguments))}

    def attend(self, params: Tree, inputs: Array) -> Array | None:
        if self.attention is None:
            return None
        attention = apply(self.attention, {"params": params["attention"]}, inputs)
        frames = inputs.shape[-1] // 3  # only colour frames are stacked
        is_per_frame = frames > 1 and getattr(attention, "ndim", 0) == inputs.ndim == 4
        shape = (*inputs.shape[:3], frames) if is_per_frame else inputs.shape[:3]
        return checked_output("the attention", attention, shape)

    def output(self, params: Tree, inputs: Array, attention: Array | None) -> Float[Array, "B A"]:
        """The actor's output, from which `act` makes actions."""
        arguments = self._arguments(inputs, attention)
        return jnp.asarray(apply(self.actor, {"params": params["actor"]}, *arguments))

    def attended_output(self, params: Tree, inputs: Array) -> Float[Array, "B A"]:
        """That output behind the actor's own attention."""
        return self.output(params, inputs, self.attend(params, inputs))

    def act(self, params: Tree, inputs: Array) -> Float[Array, "B A"]:
        return jnp.tanh(self.attended_output(params, inputs))

    def _arguments(self, inputs: Array, attention: Array | None) -> tuple[Array | None, ...]:
        return inputs, attention
