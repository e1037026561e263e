"""Calling a network that may be a user's: quickly, and by one rule for acting and for learning.

Dropout and batch statistics are used only in learning. Acting and scoring use running averages.
"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Bool, Float

from jaxrl_apdac.base.interface import EnvSpec, InputError, Prediction, Tree
from jaxrl_apdac.kernels.choices import current_platform
from jaxrl_apdac.kernels.native import is_available
from jaxrl_apdac.kernels.rewriting import rewritten
from jaxrl_apdac.networks.layers import MEMORY, PROBE, as_prediction
from jaxrl_apdac.ops.trees import map_slices

MOST_CPU_ROWS = 64
STATISTICS = "batch_stats"
"""Running averages lie among the weights under this name, and no optimiser moves them."""

_OURS = {f"jaxrl_apdac.networks.{name}" for name in ("control", "dueling", "impala")}
_IN_LEARNING = {"train": True, "training": True, "is_training": True, "deterministic": False}
_OFF_SWITCHES = {nn.Dropout: "deterministic", nn.BatchNorm: "use_running_average"}


def apply(module: nn.Module, variables: Tree, *inputs: Tree, **options: Any) -> Any:
    """`module.apply`. On a CPU, a user's convolutions and pools run in faster forms."""
    call: Callable[..., Any] = partial(module.apply, **options)
    is_split = not all(jax.typeof(x).sharding.mesh.empty for x in jax.tree.leaves(inputs))
    try:
        if _is_ours(module) or current_platform() != "cpu" or _is_exported(inputs) or is_split:
            return call(variables, *inputs)
        return rewritten(call, variables, *inputs)
    except flax.errors.InvalidRngError as error:
        raise InputError(
            f"{type(module).__name__} draws random numbers while it acts. Only the PPO family's "
            "networks get a key, and only while they learn, which an argument `train` tells them."
        ) from error


def initialize(module: nn.Module, key: Array, *inputs: Tree) -> Any:
    """A module's variables, as it makes them for acting."""
    with nn.intercept_methods(_switched_off):
        return module.init(key, *inputs, **_mode(module, learning=False))


def apply_in_mode(
    module: nn.Module, variables: Tree, *inputs: Tree, key: Array | None = None, **options: Any
) -> Any:
    """With a `key` the module is learning, and otherwise it is acting."""
    options |= _mode(module, learning=key is not None)
    # Flax takes a key of any name from this one.
    rngs = None if key is None else {"params": key}
    with nn.intercept_methods(_switched_off) if key is None else nullcontext():
        return apply(module, variables, *inputs, rngs=rngs, **options)


def _is_ours(module: nn.Module) -> bool:
    return type(module).__module__ in _OURS and not callable(getattr(module, "attention", None))


def _is_exported(inputs: Tree) -> bool:
    return any(jax.export.is_symbolic_dim(n) for x in jax.tree.leaves(inputs) for n in x.shape)


def _mode(module: nn.Module, *, learning: bool) -> dict[str, Any]:
    taken = inspect.signature(module.__call__).parameters
    return {name: value == learning for name, value in _IN_LEARNING.items() if name in taken}


def _switched_off(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Some networks have no argument for their mode, and are written as if always learning."""
    for kind, switch in _OFF_SWITCHES.items():
        if isinstance(context.module, kind) and context.method_name == "__call__":
            given = getattr(context.module, switch)
            object.__setattr__(context.module, switch, None)
            try:
                return call(*args[:1], **kwargs | {switch: True})
            finally:
                object.__setattr__(context.module, switch, given)
    return call(*args, **kwargs)


class Output(NamedTuple):
    prediction: Prediction
    carry: Float[Array, "S _"] | None
    """What a network with memory holds after each sequence."""
    statistics: dict[str, Tree]
    """The entry of the weights that learning has moved, if the network has one."""
    gates: dict[str, Array]
    """When probing, what was sown into `intermediates` as `gate` or `NAME_gate`, by its path."""
    guesses: list[tuple[str, Array]]
    """When guessing, each `previous_action` sown there, with the top-level submodule that did."""


@dataclass(frozen=True)
class Model:
    """A network of the PPO family, with one tree of float32 weights and one array as its carry."""

    module: nn.Module
    obs: Tree
    """The shape and dtype of one observation."""

    def __post_init__(self) -> None:
        check_module("the network", self.module)

    def init(self, key: Array) -> dict[str, Tree]:
        variables = initialize(self.module, key, EnvSpec(self.obs, 0).blank_obs(1))
        if others := sorted(variables.keys() - {"params", STATISTICS, MEMORY}):
            raise InputError(
                f"a network may hold params and {STATISTICS}, but this one has {', '.join(others)}"
            )
        # A step of the optimiser is too small for bfloat16 to hold.
        return dict(jax.tree.map(_at_least_float32, _weights_of(variables)))

    @cached_property
    def carry_size(self) -> int:
        return sum(x.size for x in jax.tree.leaves(self._carries(self._declared)))

    def act(self, weights: Tree, obs: Tree, carry: Array | None) -> tuple[Prediction, Any]:
        """The prediction for one step, and any next carry."""
        most = None if _is_exported(obs) else slice_rows()
        result: tuple[Prediction, Any] = map_slices(
            lambda rows: self.run(weights, *rows)[:2], (obs, carry), most
        )
        return result

    def run(
        self,
        weights: Tree,
        obs: Tree,
        carry: Float[Array, "S _"] | None = None,
        begins: Bool[Array, "S L"] | None = None,
        *,
        key: Array | None = None,
        probing: bool = False,
        guessing: bool = False,
    ) -> Output:
        """With a `key` the network is learning.

        For a network with memory, `obs` holds S sequences of L steps, one after another. `begins`
        marks the first steps of episodes. Without it L is 1, and without a `carry` that is blank.
        """
        if declared := _weights_of(self._declared):
            own = {name: weights[name] for name in declared}
            weights = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), own, declared)
        variables = {"params": {name: x for name, x in weights.items() if name != STATISTICS}}
        mutable = ["intermediates", PROBE] if probing else ["intermediates"] if guessing else []
        if STATISTICS in weights:
            variables[STATISTICS] = weights[STATISTICS]
            mutable += [] if key is None else [STATISTICS]
        if self.carry_size:
            variables[MEMORY] = self._memory(jax.tree.leaves(obs)[0].shape[0], carry, begins)
            mutable.append(MEMORY)
        output, changed = apply_in_mode(self.module, variables, obs, key=key, mutable=mutable)
        carries = self._carries(changed)
        moved = {STATISTICS: changed[STATISTICS]} if STATISTICS in changed else {}
        sown = [
            (path, x)
            for path, values in flatten_dict(changed.get("intermediates", {})).items()
            for x in jax.tree.leaves(values)
        ]
        return Output(
            as_prediction(output),
            jax.vmap(lambda x: ravel_pytree(x)[0].astype("float32"))(carries) if carries else None,
            jax.tree.map(_at_least_float32, moved),
            {
                "/".join(path).removesuffix("/gate"): gate
                for path, gate in sown
                if path[-1] == "gate" or path[-1].endswith("_gate")
            },
            [(path[0], x) for path, x in sown if path[-1] == "previous_action"],
        )

    @cached_property
    def _declared(self) -> Mapping[str, Tree]:
        """The shapes and dtypes of the variables. Tracing is saved where they hold no surprise."""
        if _is_ours(self.module) and getattr(self.module, "memory", "none") == "none":
            return {}
        blank = partial(EnvSpec(self.obs, 0).blank_obs, 1)
        shapes: Tree = jax.eval_shape(lambda: initialize(self.module, jax.random.key(0), blank()))
        return dict(shapes)

    @staticmethod
    def _carries(variables: Mapping[str, Tree]) -> dict[tuple[str, ...], Tree]:
        """Each `Memory`'s carry, by that module's path."""
        held = flatten_dict(variables.get(MEMORY, {}))
        return {path[:-1]: carry for path, carry in held.items() if path[-1] == "carry"}

    def _memory(self, rows: int, carry: Array | None, begins: Array | None) -> Tree:
        begins = jnp.zeros((rows, 1), bool) if begins is None else begins
        shape = (begins.shape[0], self.carry_size)
        carry = jnp.zeros(shape, jnp.float32) if carry is None else carry
        if begins.size != rows or carry.shape != shape:
            raise InputError(
                f"this network has memory, and needs {begins.size} frames with a carry of shape "
                f"{shape}, but got {rows} and {carry.shape}"
            )
        blank = jax.tree.map(
            lambda x: jnp.zeros(x.shape[1:], x.dtype), self._carries(self._declared)
        )
        flat, unravel = ravel_pytree(blank)
        carries = jax.vmap(unravel)(carry.astype(flat.dtype))
        held = {path: {"carry": x, "begins": begins} for path, x in carries.items()}
        return unflatten_dict(held)


def slice_rows() -> int | None:
    """Return the most rows that a network takes at a time, or None for all of them.

    On a CPU, XLA's convolutions are fastest on a few rows, whose activations stay in the cache. The
    native kernels go image by image anyway, and need more rows to share out among the cores.
    """
    if current_platform() != "cpu":
        return None
    return MOST_CPU_ROWS if is_available() else 16


def check_module(what: str, given: object) -> None:
    kind = given if isinstance(given, type) else type(given)
    if any(base.__module__.startswith("flax.nnx") for base in kind.__mro__):
        raise InputError(
            f"each seed makes its own weights, so give {what} as "
            f"jaxrl_apdac.from_nnx({kind.__name__}, ...), with all of its arguments but `rngs`"
        )
    if not isinstance(given, nn.Module):
        raise InputError(f"{what} must be an instance of a Linen module, got {given!r}")


def _weights_of(variables: Mapping[str, Tree]) -> dict[str, Tree]:
    averages = {STATISTICS: variables[STATISTICS]} if STATISTICS in variables else {}
    return {**variables.get("params", {}), **averages}


def _at_least_float32(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))
