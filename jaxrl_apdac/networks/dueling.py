"""APRiL's networks for Atari: a dueling Q-network, alone or behind an attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from jaxrl_apdac.base.interface import Tree
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.networks.control import Actor, Layers, output_layer
from jaxrl_apdac.networks.layers import Conv, NormRelu, linear
from jaxrl_apdac.ops.images import masked, scaled_pixels
from jaxrl_apdac.ops.losses import dueling_values


class DuelingNetwork(nn.Module):
    """Each action's value, from images scaled to [0, 1] (Wang et al. 2016)."""

    num_actions: int
    layers: Layers = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    hidden: Sequence[int] = (512,)
    """Widths in each of the two streams."""
    dtype: DTypeLike = jnp.float32
    """Of the hidden layers."""
    kernels: Kernels | None = None
    layer_norm: bool = False
    """Put a layer norm before every ReLU."""

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B A"]:
        kernels = self.kernels or Kernels.for_this_device()
        convs = [
            Conv(channels, size, "valid", self.dtype, kernels, stride, name=f"conv{number}")
            for number, (channels, size, stride) in enumerate(self.layers, 1)
        ]
        if self.layer_norm:
            for conv in convs:
                x = NormRelu(False, kernels, name=f"norm_{conv.name}")(conv(x))
        elif convs:
            for conv in convs:  # Each ReLU but the last runs inside the next convolution.
                x = conv(x, relu=conv is not convs[0])
            x = nn.relu(x)
        x = x.reshape(x.shape[0], -1)
        value = self._stream(x, "value", 1)[:, 0]
        return dueling_values(value, self._stream(x, "advantage", self.num_actions))

    def _stream(self, x: Array, name: str, outputs: int) -> Array:
        init = nn.initializers.glorot_uniform()
        for number, width in enumerate(self.hidden, 1):
            dense = linear(width, kernel_init=init, dtype=self.dtype, name=f"{name}{number}")
            x = dense(x)
            x = nn.relu(nn.LayerNorm(name=f"norm_{name}{number}")(x) if self.layer_norm else x)
        return output_layer(x, outputs, f"{name}_out")


class AtariNetworks(NamedTuple):
    """What a method on Atari may replace. Where there are two agents, each has its own weights."""

    q_network: nn.Module
    """(masked images, from 0 to 1) -> (batch, actions)."""
    attention: nn.Module | None
    """(uint8 images) -> (batch, height, width), from 0 to 1."""


@dataclass(frozen=True)
class Greedy(Actor):
    """An `Actor` whose network gives each action's value, and sees only the masked image."""

    centre: bool = False
    """Subtract each frame's median before masking it."""
    mask_channel: bool = False
    """Also show it the mask, as a sprite can have the very grey that was subtracted."""

    def act(self, params: Tree, inputs: Array) -> Int[Array, " B"]:
        return self.attended_output(params, inputs).argmax(-1).astype(jnp.int32)

    def _arguments(self, inputs: Array, attention: Array | None) -> tuple[Array | None, ...]:
        x = scaled_pixels(inputs, centre=self.centre)
        return (x if attention is None else masked(x, attention, append_mask=self.mask_channel),)
