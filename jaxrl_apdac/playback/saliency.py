"""Where a Procgen network's policy and value look, and what its attention lets through."""

import io
from collections.abc import Mapping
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

from jaxrl_apdac.interface import Tree

_BLOCKS = {
    "se_in": "before the convolution",
    "se_conv": "after the convolution",
    "res1/se": "first residual block",
    "res2/se": "second residual block",
}
_SIDES = {"policy/": ("policy", "#D55E00"), "value/": ("value", "#0072B2"), "": ("shared", "black")}


class Insight(NamedTuple):
    policy: Array
    """(B, H, W): how strongly each pixel moves the likeliest action's log-probability."""
    value: Array
    """The same for the value."""
    gates: dict[str, Array]
    """(B, C) for each attention block, by its path."""


def look_inside(network: nn.Module, weights: Tree, frames: Array) -> Insight:
    def outputs(pixels: Array) -> tuple[Array, Tree]:
        (logits, value, _), sown = network.apply(
            {"params": weights}, pixels, mutable="intermediates"
        )
        return jnp.stack([jax.nn.log_softmax(logits).max(-1).sum(), value.sum()]), sown

    _, pull_back, sown = jax.vjp(outputs, frames.astype(jnp.float32), has_aux=True)
    policy, value = (jnp.abs(pull_back(pick)[0]).sum(-1) for pick in jnp.eye(2))
    gates = {
        jax.tree_util.keystr(path[1:-2], simple=True, separator="/"): gate
        for path, gate in jax.tree.leaves_with_path(sown)
    }
    return Insight(policy, value, gates)


def overlay(frames: NDArray[np.uint8], saliency: NDArray[Any]) -> NDArray[np.uint8]:
    """Heat over a dim grey frame, lightly blurred and scaled to each frame's own peak."""
    heat = gaussian_filter(saliency, (0, 1, 1))
    heat = heat / np.maximum(heat.max((1, 2), keepdims=True), np.finfo(heat.dtype).tiny)
    colour = 255 * matplotlib.colormaps["inferno"](heat)[..., :3]
    cover = np.sqrt(heat)[..., None]
    return np.asarray(cover * colour + (1 - cover) * 0.6 * frames.mean(-1, keepdims=True), np.uint8)


def gate_plot(gates: Mapping[str, NDArray[Any]], title: str) -> bytes:
    """A PNG of each channel's gate, with both branches in each block's panel."""
    figure = Figure(figsize=(9, 5), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True).ravel()
    for axes, (block, place) in zip(panels, _BLOCKS.items(), strict=True):
        for shift, (side, (label, colour)) in zip((-0.15, 0.15, 0), _SIDES.items(), strict=True):
            if (gate := gates.get(f"{side}stage3/{block}")) is not None:
                channels = np.arange(gate.shape[1]) + shift
                marker = "s" if label == "value" else "o"
                look: dict[str, Any] = {"color": colour, "markersize": 3.5, "elinewidth": 1}
                axes.errorbar(channels, gate.mean(0), gate.std(0), fmt=marker, label=label, **look)
        axes.set(title=place, ylim=(-0.02, 1.02))
        axes.grid(axis="y", color="#E6E6E6")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.suptitle(title)
    figure.supxlabel("Channel")
    figure.supylabel("Gate: mean ± 1 standard deviation over frames")
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return file.getvalue()
