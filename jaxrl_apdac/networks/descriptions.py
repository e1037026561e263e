"""The `network` entry of a run, which is all that a policy file says of its networks.

Its `kind` is `impala`, `control` or `dueling` for the standard networks, which can be made again
from the entry alone. It is `own` if a user's code has changed them. The entry then holds the
`standard` networks that this code was given, and a `fingerprint` of what it made of them:
their outputs for fixed weights and inputs. So a new activation function is noticed as well as a new
layer, while comments, formatting and the version of JAX make no difference.
"""

import hashlib
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.networks.control import (
    AprilNetworks,
    Critic,
    Layer,
    PixelActor,
    PixelAttention,
    StateActor,
    StateAttention,
)
from jaxrl_apdac.networks.dueling import AtariNetworks, DuelingNetwork
from jaxrl_apdac.networks.impala import ActorCritic
from jaxrl_apdac.networks.running import STATISTICS, apply_in_mode, check_module, initialize

type Description = dict[str, Any]
type Change = Callable[[Any], Any]
"""Makes a method's networks from the standard ones."""

_OPTIONS = (
    *("shared_stages", "width", "pooling", "embedding"),
    *("attention", "num_actions", "blocks", "memory", "frame_difference"),
)
_TOLERANCE = 0.01  # devices round differently, which moves an output by far less than this
type Inputs = Sequence[jax.ShapeDtypeStruct | None]
_NUMBERS_KEPT = 8


def describe_actor_critic(module: ActorCritic, frame_shape: tuple[int, ...]) -> Description:
    options = {name: getattr(module, name) for name in _OPTIONS}
    return {"kind": "impala", "frame_shape": list(frame_shape), "options": options}


def describe(standard: Description, change: Change) -> Description:
    """The entry for the networks that `change` makes of the standard ones."""
    usual = make_modules(standard, None, jnp.float32, Kernels())
    changed = make_modules(standard, change, jnp.float32, Kernels())
    if changed == usual:
        return standard
    if standard["kind"] != "impala":
        inputs = _inputs(standard)
        names = [name for name in inputs if getattr(changed, name) != getattr(usual, name)]
        parts, more = {name: (getattr(changed, name), inputs[name]) for name in names}, {}
    elif type(changed) is ActorCritic and not callable(changed.attention):
        return describe_actor_critic(changed, standard["frame_shape"])
    else:
        parts = {"network": (changed, [_batch(standard["frame_shape"], jnp.uint8)])}
        more = {"frame_shape": standard["frame_shape"]}
    classes = ", ".join(type(module).__name__ for module, _ in parts.values())
    entry = {"kind": "own", "class": classes, **more}
    return entry | {"standard": standard, "fingerprint": fingerprint(parts)}


def standard_of(description: Description) -> Description:
    """The entry of the standard networks, also where a user's code has changed them."""
    standard: Description = description.get("standard", description)
    return standard


def same_networks(first: Any, second: Any) -> bool:
    """Whether two entries agree in all that both record. A later release may record more."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return all(
            (_same_outputs if key == "outputs" else same_networks)(first[key], second[key])
            for key in first.keys() & second.keys()
        )
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same_networks, first, second))
    return bool(first == second)


def make_modules(
    standard: Description, change: Change | None, dtype: DTypeLike, kernels: Kernels | None
) -> Any:
    """An `ActorCritic`, `AprilNetworks` or `AtariNetworks`, or what `change` makes of that."""
    usual: Any
    match standard["kind"]:
        case "impala":
            usual = ActorCritic(**standard["options"], dtype=dtype, kernels=kernels)
        case "control":
            usual = _control(standard, dtype, kernels)
        case "dueling":
            layers, hidden = _layers(standard["layers"]), tuple(standard["hidden"])
            sizes = standard["num_actions"], layers, hidden
            values = DuelingNetwork(*sizes, dtype, kernels, standard["layer_norm"])
            usual = AtariNetworks(values, _attention(standard, dtype, kernels))
        case "own":
            usual = None
        case unknown:
            raise InputError(f"unknown network {unknown!r}. Upgrade jaxrl_apdac.")
    return _checked(usual, change(usual)) if change else usual


def _checked(usual: Any, changed: Any) -> Any:
    if not isinstance(usual, AprilNetworks | AtariNetworks):
        check_module("the network", changed)
        return changed
    if type(changed) is not type(usual):
        raise InputError(
            f"the method's network function must return {type(usual).__name__}, as "
            f"standard._replace(...) does, but it returned {type(changed).__name__}"
        )
    for name, before, after in zip(usual._fields, usual, changed, strict=True):
        if before is None and after is not None:
            raise InputError(f"the method that yours is derived from has no {name} to replace")
        if before is not None:
            check_module(name, after)
    return changed


def _same_outputs(first: list[list[float]], second: list[list[float]]) -> bool:
    return list(map(len, first)) == list(map(len, second)) and all(
        math.dist(a, b) <= _TOLERANCE * math.hypot(*a) + 1e-4
        for a, b in zip(first, second, strict=True)
    )


def _control(standard: Description, dtype: DTypeLike, kernels: Kernels | None) -> AprilNetworks:
    parts: dict[str, Any] = {}
    if critic := standard.get("critic"):
        parts["critic"] = Critic(tuple(critic["hidden"]))
    if state := standard.get("state"):
        hidden = tuple(state["hidden"])
        parts["state_actor"] = StateActor(standard["num_actions"], hidden, state["scale_attention"])
        parts["state_attention"] = StateAttention(hidden)
    if pixel := standard.get("pixel"):
        sizes = standard["num_actions"], _layers(pixel["layers"]), tuple(pixel["hidden"])
        parts["pixel_actor"] = PixelActor(
            *sizes, pixel["centre"], dtype, kernels, pixel["mask_channel"], pixel["silhouettes"] > 0
        )
        parts["pixel_attention"] = _attention(pixel, dtype, kernels, pixel["silhouettes"] or 1)
    return AprilNetworks(**parts)


def _attention(
    pixel: Description, dtype: DTypeLike, kernels: Kernels | None, frames: int = 1
) -> PixelAttention | None:
    if not pixel["attention"]:
        return None
    layers, centre = _layers(pixel["attention"]), pixel["centre"]
    return PixelAttention(layers, centre, pixel["local_norm"], dtype, kernels, frames)


def _layers(rows: list[list[int]]) -> tuple[Layer, ...]:
    return tuple(Layer(*row) for row in rows)


def _inputs(standard: Description) -> dict[str, Inputs]:
    """The arguments that each of APRiL's networks takes."""
    if standard["kind"] == "dueling":
        shape = standard["shape"]
        seen = [*shape[:2], shape[2] + standard["mask_channel"]]
        return {"q_network": [_batch(seen)], "attention": [_batch(shape, jnp.uint8)]}
    state, action = _batch(standard["critic"]["state"]), _batch([standard["num_actions"]])
    inputs: dict[str, Inputs] = {
        "critic": [state, action],
        "state_attention": [state],
        "state_actor": [state, state],
    }
    if pixel := standard.get("pixel"):
        image = _batch(pixel["shape"], jnp.uint8)
        mask = _batch(pixel["shape"][:2]) if pixel["attention"] else None
        inputs |= {"pixel_attention": [image], "pixel_actor": [image, mask]}
    return inputs


def _batch(shape: list[int], dtype: DTypeLike = jnp.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((4, *shape), dtype)


class Fingerprint(TypedDict):
    weights: str
    """A digest of the names and shapes of the weights."""
    outputs: list[list[float]]
    """Some numbers from each output."""


def fingerprint(parts: Mapping[str, tuple[nn.Module, Inputs]]) -> Fingerprint:
    """`parts` holds each module with the shapes of its arguments."""
    shapes, outputs = {}, []
    for name, (module, inputs) in parts.items():
        shapes[name] = jax.eval_shape(partial(initialize, module), jax.random.key(0), *inputs)
        variables = jax.tree.map_with_path(_fixed_weight, shapes[name])
        arguments = jax.tree.map_with_path(_fixed_input, list(inputs))
        with jax.default_matmul_precision("highest"):
            outputs += jax.tree.leaves(
                jax.jit(partial(apply_in_mode, module))(variables, *arguments)
            )
    names = [(jax.tree_util.keystr(path), x.shape) for path, x in jax.tree.leaves_with_path(shapes)]
    return Fingerprint(
        weights=hashlib.sha256(repr(names).encode()).hexdigest()[:16],
        outputs=[_sample(output) for output in outputs if output.size],
    )


def _random(path: tuple[Any, ...]) -> np.random.RandomState:
    """NumPy promises never to change the numbers that this older generator gives."""
    return np.random.RandomState(zlib.crc32(jax.tree_util.keystr(path).encode()))


def _fixed_weight(path: tuple[Any, ...], like: jax.ShapeDtypeStruct) -> NDArray[Any]:
    scale = math.prod(like.shape[:-1]) ** -0.5 if like.ndim > 1 else 0.5
    drawn = _random(path).normal(0, scale, like.shape)
    is_average = path[0].key == STATISTICS  # It may be a variance.
    return np.asarray(1 + abs(drawn) if is_average else drawn, like.dtype)


def _fixed_input(path: tuple[Any, ...], like: jax.ShapeDtypeStruct) -> NDArray[Any]:
    highest = 256 if like.dtype == np.uint8 else 1
    return np.asarray(_random(path).uniform(0, highest, like.shape), like.dtype)


def _sample(output: jax.Array) -> list[float]:
    values = np.nan_to_num(np.asarray(output, np.float32).ravel())
    places = np.linspace(0, len(values) - 1, min(len(values), _NUMBERS_KEPT)).astype(int)
    return [float(f"{value:.5g}") for value in values[places]]
