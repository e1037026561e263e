"""A trained policy, from its file."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import overload

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.serialization import to_state_dict
from jax import Array
from jax.typing import ArrayLike

from jaxrl_apdac.base.checks import check_arrays
from jaxrl_apdac.base.config import config_from
from jaxrl_apdac.base.interface import InputError, Prediction, Tree
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.base.paths import parse_path
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.networks.rebuilding import AprilActors, PolicyNetwork, change_by, rebuild
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.policies import pretrained
from jaxrl_apdac.runs.policy_file import describing_a_policy, read_policy
from jaxrl_apdac.runs.records import POLICY, PolicyHeader


class Policy:
    """A trained policy, from `load_policy`. It works under `jit` and `vmap`."""

    def __init__(
        self,
        weights: Named,
        header: PolicyHeader,
        network: nn.Module | None = None,
        *,
        method: Method | None = None,
    ) -> None:
        description = header["network"]
        if network is not None and description["kind"] != "own":
            raise InputError("this policy's network is built in, so load it without `network`")
        change = network and (lambda standard: network)
        if method is not None:
            change = change_by(method, header["settings"], description)
        elif description.get("own_act"):
            raise InputError(
                "this policy's method acts in its own way, so give load_policy that method"
            )

        def build(kernels: Kernels | None = None) -> PolicyNetwork | AprilActors:
            built = rebuild(description, change, kernels=kernels)
            if method and isinstance(built, PolicyNetwork):
                return built.acting_as(method, config_from(method.config, header["settings"]))
            return built

        self._build, built = build, build()
        self._samples = isinstance(built, PolicyNetwork)
        self._stack = header["settings"].get("frame_stack", 1)
        self._input, self._weights = built.input, jax.device_put(built.weights(weights))
        self._step, self._carry_size = jax.jit(built.step), built.carry_size
        self._predict, self._attention = jax.jit(built.predict), jax.jit(built.attention)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one frame, or of one state for the policy of `--algo state`."""
        return tuple(self._input.shape)

    @property
    def weights(self) -> dict[str, Tree]:
        """The saved arrays in nested dictionaries. For the PPO family, the network's `params`."""
        weights: dict[str, Tree] = to_state_dict(self._weights)
        return weights

    def initial_carry(self, batch: int) -> Array:
        """The carry at an episode's start: zeros, with no columns if the policy has no memory."""
        return jnp.zeros((batch, self._carry_size), jnp.float32)

    @overload
    def __call__(
        self, frames: ArrayLike, key: Array | None = None, *, greedy: bool = False
    ) -> Array: ...

    @overload
    def __call__(
        self, frames: ArrayLike, key: Array | None = None, *, greedy: bool = False, carry: Array
    ) -> tuple[Array, Array]: ...

    def __call__(
        self,
        frames: ArrayLike,
        key: Array | None = None,
        *,
        greedy: bool = False,
        carry: Array | None = None,
    ) -> Array | tuple[Array, Array]:
        """Choose one action for each frame of a uint8 batch. Given a `carry`, also return the next.

        The PPO family's policies sample as in training, and need a `key`. With `greedy`, they take
        the likeliest action instead. APRiL's policies are always free of noise, and that of
        `--algo state` takes float states in place of frames.
        """
        batch = self._checked(frames)
        if self._samples and key is None and not greedy:
            raise InputError("this policy samples its actions, so it needs a key, or greedy=True")
        actions: Array
        actions, following = self._step(
            self._weights, batch, None if greedy else key, self._needed(carry)
        )
        return actions if carry is None else (actions, following if self._carry_size else carry)

    def predict(self, frames: ArrayLike, *, carry: Array | None = None) -> Prediction:
        """Give the logits and the value of each frame.

        For an Atari policy, the logits are the actions' Q-values and the value is the largest of
        them. A policy with continuous actions has neither.
        """
        inputs = self._checked(frames), self._needed(carry)
        prediction: Prediction = self._predict(self._weights, *inputs)
        return prediction

    def attention(
        self, frames: ArrayLike, *, carry: Array | None = None
    ) -> Array | dict[str, Array]:
        """Give APRiL's mask over each frame or state, or APDAC's gates by their blocks' paths."""
        inputs = self._checked(frames), self._needed(carry)
        attention: Array | dict[str, Array] = self._attention(self._weights, *inputs)
        return attention

    def export(self, platforms: Sequence[str] = ("cpu", "cuda", "tpu")) -> jax.export.Exported:
        """The policy with its weights, as a function of (frames, key) for any batch size.

        With memory it is a function from (frames, key, carry) to (actions, carry).
        """
        (batch,), key = jax.export.symbolic_shape("batch"), jax.random.key(0)
        frames = jax.ShapeDtypeStruct((batch, *self._input.shape), self._input.dtype)
        plain = self._build(kernels=Kernels())  # not the forms that suit this device
        carry = [jax.ShapeDtypeStruct((batch, self._carry_size), jnp.float32)] * bool(
            self._carry_size
        )
        act = jax.jit(partial(plain.step if carry else plain.act, self._weights))
        return jax.export.export(act, platforms=platforms)(frames, key, *carry)

    def _needed(self, carry: Array | None) -> Array | None:
        if self._carry_size and carry is None:
            raise InputError(
                "this policy has memory. Pass carry=policy.initial_carry(batch) at first, and from "
                "then on the carry that the policy returns, with zeros where an episode has ended."
            )
        return carry if self._carry_size else None

    def _checked(self, frames: ArrayLike) -> Array:
        batch = jnp.asarray(frames)
        if batch.shape[:1] == (0,):
            raise InputError("the batch is empty, but a policy needs at least one observation")
        what = "frames" if self._input.ndim == 3 else "states"
        if self._stack != 1:
            what += f" (the latest {self._stack}, with the newest last in the channels)"
        check_arrays(what, batch, self._input, "batch")
        return batch


def load_policy(
    path: str | PathLike[str], *, network: nn.Module | None = None, method: Method | None = None
) -> Policy:
    """Load a `policy.safetensors`, the one in a seed's folder, or `pretrained:NAME`.

    A module that the file names is never imported. So if the network or the way of acting was
    your own, pass your `method`, or the `network` that `train` was given.
    """
    file = pretrained.locate(parse_path(path))
    file = file / POLICY if file.is_dir() else file
    with describing_a_policy(file):
        return Policy(*read_policy(file), network, method=method)
