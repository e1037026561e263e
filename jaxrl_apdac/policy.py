"""A trained policy, from its file."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_apdac.checks import check_arrays, parse_path
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.networks.rebuilding import AprilActors, PolicyNetwork
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.runs.policy_file import describing_a_policy, read_policy
from jaxrl_apdac.runs.records import POLICY
from jaxrl_apdac.runs.schema import PolicyHeader


class Policy:
    """A trained policy, from `load_policy`. It works under `jit` and `vmap`."""

    def __init__(
        self, weights: Named, header: PolicyHeader, network: nn.Module | None = None
    ) -> None:
        description = header["network"]
        if network is not None and description["kind"] != "own":
            raise InputError("this policy's network is built in, so load it without `network`")
        self._build: Callable[..., PolicyNetwork | AprilActors]
        self._samples = description["kind"] not in ("control", "dueling")
        if self._samples:
            self._build = partial(PolicyNetwork.build, description, network)
        else:
            self._build = partial(AprilActors.build, description)
        built = self._build()
        self._input, self._weights = built.input, jax.device_put(built.weights(weights))
        self._act = jax.jit(built.act)

    def __call__(self, frames: ArrayLike, key: Array | None = None) -> Array:
        """One action for each frame of a uint8 batch.

        The PPO family's policies sample as in training, and need a `key`. APRiL's are noise-free,
        and that of `--algo state` takes float states in place of frames.
        """
        batch = jnp.asarray(frames)
        check_arrays("frames" if self._input.ndim == 3 else "states", batch, self._input, "batch")
        if self._samples and key is None:
            raise InputError("this policy samples its actions, so it needs a key")
        actions: Array = self._act(self._weights, batch, key)
        return actions

    def export(self, platforms: Sequence[str] = ("cpu", "cuda", "tpu")) -> jax.export.Exported:
        """The policy with its weights, as a function of (frames, key) for any batch size."""
        shape = (*jax.export.symbolic_shape("batch"), *self._input.shape)
        frames, key = jax.ShapeDtypeStruct(shape, self._input.dtype), jax.random.key(0)
        plain = self._build(kernels=Kernels())  # not the forms that suit this device
        act = jax.jit(partial(plain.act, self._weights))
        return jax.export.export(act, platforms=platforms)(frames, key)


def load_policy(path: str | PathLike[str], *, network: nn.Module | None = None) -> Policy:
    """Load a `policy.safetensors`, or the one in a seed's folder.

    `network` is the one that `train` was given, if any. A module that the file names is never
    imported.
    """
    file = parse_path(path)
    file = file / POLICY if file.is_dir() else file
    with describing_a_policy(file):
        return Policy(*read_policy(file), network)
