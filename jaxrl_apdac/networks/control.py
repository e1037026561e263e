"""APRiL's networks for continuous control: attention, actors and the critic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, UInt8

from jaxrl_apdac.interface import Tree
from jaxrl_apdac.networks.layers import Conv, Kernels
from jaxrl_apdac.ops.images import median_colour
from jaxrl_apdac.ops.moments import Moments
from jaxrl_apdac.ops.strides import depth_to_space

_OUTPUT_LIMIT = 0.003
_STATE_LIMIT = 5.0


class Layer(NamedTuple):
    channels: int
    size: int
    stride: int = 1


def normalize_state(moments: Moments, state: Float[Array, "B S"]) -> Float[Array, "B S"]:
    scaled = (state - moments.mean[None]) * jax.lax.rsqrt(moments.variance[None] + 1e-8)
    return jnp.clip(scaled, -_STATE_LIMIT, _STATE_LIMIT)


def _hidden(x: Array, widths: Sequence[int], dtype: DTypeLike = jnp.float32) -> Array:
    init = nn.initializers.glorot_uniform()
    for number, width in enumerate(widths, 1):
        x = nn.Dense(width, kernel_init=init, dtype=dtype, name=f"dense{number}")(x)
        x = nn.relu(nn.LayerNorm(name=f"norm{number}")(x))
    return x


def output_layer(x: Array, width: int, name: str = "out") -> Array:
    def init(key: Array, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -_OUTPUT_LIMIT, _OUTPUT_LIMIT)

    return nn.Dense(width, kernel_init=init, bias_init=init, name=name)(x)


class Critic(nn.Module):
    hidden: Sequence[int]

    @nn.compact
    def __call__(
        self, state: Float[Array, "B S"], action: Float[Array, "B A"]
    ) -> Float[Array, " B"]:
        return output_layer(_hidden(jnp.concatenate([state, action], -1), self.hidden), 1)[:, 0]


class StateAttention(nn.Module):
    hidden: Sequence[int]

    @nn.compact
    def __call__(self, state: Float[Array, "B S"]) -> Float[Array, "B S"]:
        return nn.softmax(output_layer(_hidden(state, self.hidden), state.shape[-1]))


class StateActor(nn.Module):
    num_actions: int
    hidden: Sequence[int]
    scale_attention: bool
    """Multiply by the state's size, so that uniform attention changes nothing."""

    @nn.compact
    def __call__(
        self, state: Float[Array, "B S"], attention: Float[Array, "B S"]
    ) -> Float[Array, "B A"]:
        gain = state.shape[-1] if self.scale_attention else 1
        return output_layer(_hidden(gain * attention * state, self.hidden), self.num_actions)


class _Convolutional(nn.Module):
    layers: Sequence[Layer]
    centre: bool
    """Subtract each image's median colour."""
    dtype: DTypeLike
    """Of the hidden layers. Weights, statistics and outputs stay float32."""
    kernels: Kernels

    def _pixels(self, image: UInt8[Array, "B H W C"]) -> Float[Array, "B H W C"]:
        x = image.astype(jnp.float32)
        return (x - median_colour(image).astype(x.dtype) if self.centre else x) / 255

    def _convolve(self, x: Array, padding: Literal["same", "valid"], *, local: bool) -> Array:
        """The norms take their statistics from each pixel if `local`, else from the whole map."""
        axes = (3,) if local else (1, 2, 3)
        for number, (channels, size, stride) in enumerate(self.layers, 1):
            name = f"conv{number}"
            x = Conv(channels, size, padding, self.dtype, self.kernels, stride, name=name)(x)
            norm = nn.LayerNorm(reduction_axes=axes, dtype=self.dtype, name=f"norm_{name}")
            x = nn.relu(norm(x))
        return x


class PixelAttention(_Convolutional):
    """A mask in (0, 1). Behind strides, each output position gives a whole block of pixels."""

    local_norm: bool
    """So that what else is in view does not change how an object is seen."""

    @nn.compact
    def __call__(self, image: UInt8[Array, "B H W C"]) -> Float[Array, "B H W"]:
        block = math.prod(layer.stride for layer in self.layers)
        features = self._convolve(self._pixels(image), "same", local=self.local_norm)
        logits = output_layer(features, block**2)
        return nn.sigmoid(depth_to_space(logits, block)[:, : image.shape[1], : image.shape[2], 0])


class PixelActor(_Convolutional):
    num_actions: int
    hidden: Sequence[int]

    @nn.compact
    def __call__(
        self, image: UInt8[Array, "B H W C"], attention: Float[Array, "B H W"] | None
    ) -> Float[Array, "B A"]:
        x = self._pixels(image)
        x = x if attention is None else attention[..., None] * x
        # A local norm would amplify what the mask has dimmed.
        x = self._convolve(x, "valid", local=False)
        return output_layer(
            _hidden(x.reshape(len(x), -1), self.hidden, self.dtype), self.num_actions
        )


@dataclass(frozen=True)
class Actor:
    """An actor network behind its attention, if it has any. Weights go by these two names."""

    actor: nn.Module
    attention: nn.Module | None

    def init(self, key: Array, inputs: Array) -> Tree:
        actor_key, attention_key = jax.random.split(key)
        params = {}
        if self.attention:
            params["attention"] = self.attention.init(attention_key, inputs)["params"]
        arguments = self._arguments(inputs, self.attend(params, inputs))
        return params | {"actor": self.actor.init(actor_key, *arguments)["params"]}

    def attend(self, params: Tree, inputs: Array) -> Array | None:
        if self.attention is None:
            return None
        return jnp.asarray(self.attention.apply({"params": params["attention"]}, inputs))

    def drive(self, params: Tree, inputs: Array, attention: Array | None) -> Float[Array, "B A"]:
        """The actor's output, from which `act` makes actions."""
        arguments = self._arguments(inputs, attention)
        return jnp.asarray(self.actor.apply({"params": params["actor"]}, *arguments))

    def act(self, params: Tree, inputs: Array) -> Float[Array, "B A"]:
        return jnp.tanh(self.drive(params, inputs, self.attend(params, inputs)))

    def _arguments(self, inputs: Array, attention: Array | None) -> tuple[Array | None, ...]:
        return inputs, attention
