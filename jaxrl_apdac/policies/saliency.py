"""Where a Procgen network's policy and value look, and what its attention lets through."""

import io
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
from flax import linen as nn
from jax import Array
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from jaxrl_apdac.base.interface import Tree
from jaxrl_apdac.networks.running import Model

_BLOCKS = {
    "se_in": "before the convolution",
    "se_conv": "after the convolution",
    "res1/se": "first residual block",
    "res2/se": "second residual block",
}
_BRANCHES = {
    "policy": ("#D55E00", "o", -0.15),
    "value": ("#0072B2", "s", 0.15),
    "shared": ("black", "o", 0.0),
}
"""The colour, the marker and the sideways shift with which each branch's gates are drawn."""
_PATCHES = 8  # along each side of a frame, where saliency is found by hiding patches


class Saliency(NamedTuple):
    policy: Array
    """(B, H, W): how strongly each pixel moves the likeliest action's log-probability."""
    value: Array
    """(B, H, W): how strongly each pixel moves the value."""
    gates: dict[str, Array]
    """(B, C) for each attention block, by its path."""


def look_inside(
    network: nn.Module, weights: Tree, frames: Array, carry: Array | None = None
) -> Saliency:
    """Saliency is the gradient with respect to the pixels, which are passed as floats for it.

    Some networks have no such gradient, because they compute on integers, or they treat floats
    differently. Their saliency is how much the outputs change when a patch is hidden.
    """
    model = Model(network, jax.ShapeDtypeStruct(frames.shape[1:], frames.dtype))
    prediction, _, _, sown, _ = model.run(weights, frames, carry, probing=True)
    gates = {path: gate for path, gate in sown.items() if gate.shape[:-1] == (len(frames),)}
    likeliest = prediction.logits.argmax(-1, keepdims=True)

    def outputs(pixels: Array) -> Array:
        logits, value, _ = model.run(weights, pixels, carry, probing=True).prediction
        log_prob = jnp.take_along_axis(jax.nn.log_softmax(logits), likeliest, -1)[:, 0]
        return jnp.stack([log_prob, value])

    try:
        of_floats, pull_back = jax.vjp(outputs, frames.astype(jnp.float32))
    except (TypeError, ValueError, AssertionError):  # The network has just run on integers.
        policy, value = _changes_from_hiding(outputs, frames)
        return Saliency(policy, value, gates)
    picks = jnp.broadcast_to(jnp.eye(2, dtype=of_floats.dtype)[..., None], (2, *of_floats.shape))
    slopes = jnp.stack([jnp.abs(pull_back(pick)[0]).sum(-1) for pick in picks])
    expected = jnp.stack([jax.nn.log_softmax(prediction.logits).max(-1), prediction.value])
    faithful = slopes.any() & jnp.allclose(of_floats, expected, rtol=0.02, atol=0.02)
    policy, value = jax.lax.cond(
        faithful, lambda: slopes, lambda: _changes_from_hiding(outputs, frames)
    )
    return Saliency(policy, value, gates)


def _changes_from_hiding(outputs: Callable[[Array], Array], frames: Array) -> Array:
    """Return how much each output changes when the patch that holds a pixel turns black."""
    rows, columns = (np.arange(size) * _PATCHES // size for size in frames.shape[1:3])
    patches = rows[:, None] * _PATCHES + columns[None]

    def hiding(patch: Array) -> Array:
        return outputs(jnp.where((patches == patch)[None, ..., None], 0, frames))

    results = jax.lax.map(hiding, jnp.arange(-1, _PATCHES**2))  # Patch -1 hides nothing.
    return jnp.moveaxis(jnp.abs(results[1:] - results[:1]), 0, -1)[..., patches]


def overlay(frames: NDArray[np.uint8], saliency: NDArray[Any]) -> NDArray[np.uint8]:
    """Draw a heat map over each dimmed frame, lightly blurred and scaled to that frame's peak."""
    heat = gaussian_filter(saliency, (0, 1, 1))
    heat = heat / np.maximum(heat.max((1, 2), keepdims=True), np.finfo(heat.dtype).tiny)
    colour = 255 * matplotlib.colormaps["inferno"](heat)[..., :3]
    cover = np.sqrt(heat)[..., None]
    return np.asarray(cover * colour + (1 - cover) * 0.6 * frames.mean(-1, keepdims=True), np.uint8)


def gate_plot(gates: Mapping[str, NDArray[Any]], title: str) -> bytes:
    """Return a PNG of each channel's gate, with both branches in each block's panel."""
    blocks = _by_block(gates)
    columns = min(len(blocks), 2)
    rows = math.ceil(len(blocks) / columns)
    figure = Figure(figsize=(9, 1 + 2 * rows), layout="constrained")
    legend: dict[str, Any] = {}
    for number, (block, branches) in enumerate(blocks.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for branch, gate in branches.items():
            colour, marker, shift = _BRANCHES[branch]
            channels, values = np.arange(gate.shape[1]) + shift, gate.astype(np.float32)
            style: dict[str, Any] = {"color": colour, "markersize": 3.5, "elinewidth": 1}
            legend[branch] = axes.errorbar(
                channels, values.mean(0), values.std(0), fmt=marker, **style
            )
        axes.set_title(_BLOCKS.get(block, block))
        if all(gate.min() >= 0 and gate.max() <= 1 for gate in branches.values()):
            axes.set_ylim(-0.02, 1.02)
        axes.grid(axis="y", color="#E6E6E6")
    figure.legend(legend.values(), legend.keys(), loc="outside right upper", frameon=False)
    figure.suptitle(title)
    figure.supxlabel("Channel")
    figure.supylabel("Gate: mean ± 1 standard deviation over frames")
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return file.getvalue()


def _by_block(gates: Mapping[str, NDArray[Any]]) -> dict[str, dict[str, NDArray[Any]]]:
    """Group the gates by block and then by branch. `ActorCritic`'s blocks come first, in order."""
    blocks: dict[str, dict[str, NDArray[Any]]] = {block: {} for block in _BLOCKS}
    for path, gate in gates.items():
        first, _, rest = path.partition("/")
        branch, block = (first, rest) if first in ("policy", "value") else ("shared", path)
        blocks.setdefault(block.removeprefix("stage3/"), {})[branch] = gate
    return {block: branches for block, branches in blocks.items() if branches}
