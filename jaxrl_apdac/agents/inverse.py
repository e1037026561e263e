"""An inverse model: the network guesses which action led to the frames that it sees.

Only what the agent controls gives that action away. So the network learns where the agent is from
every step, long before rewards could teach it (Choi et al. 2019).
"""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxrl_apdac.base.interface import EnvSpec, InputError
from jaxrl_apdac.networks.running import Model
from jaxrl_apdac.ops.losses import log_probability


def makes_guesses(model: Model, spec: EnvSpec, *, required: bool = False) -> bool:
    def guesses() -> list[Array]:
        params = model.init(jax.random.key(0))
        return [x for _, x in model.run(params, spec.blank_obs(1), guessing=True).guesses]

    shapes = {x.shape for x in jax.eval_shape(guesses)}
    if (shapes or required) and shapes != {(1, spec.num_actions)}:
        raise InputError(
            "inverse_coef needs a network that guesses the previous action. Ours does with "
            '--pooling attention. Yours can call self.sow("intermediates", "previous_action", '
            f"logits), with logits of shape (batch, {spec.num_actions})."
        )
    return bool(shapes)


def previous_steps(
    action: Int[Array, "T N"], logits: Float[Array, "T N A"], ended: Bool[Array, "T N"]
) -> dict[str, Array]:
    """The step before each one. None is known at the start of an episode or of the rollout."""
    return {
        "previous_action": jnp.roll(action, 1, 0),
        "previous_logits": jnp.roll(logits, 1, 0),
        "has_previous": jnp.concatenate([jnp.zeros_like(ended[:1]), ~ended[:-1]]),
    }


def inverse_loss(guesses: Sequence[Float[Array, "B A"]], batch: Mapping[str, Array]) -> Array:
    """The mean cross-entropy of the guesses.

    Each is added to the logits that the action was drawn from, as in Bayes' rule. A network then
    gains nothing by knowing its own habits, and has to look at what the action did.
    """
    logits = jnp.stack(guesses) + batch["previous_logits"][None]
    actions = jnp.broadcast_to(batch["previous_action"], logits.shape[:-1])
    return -jnp.mean(log_probability(logits, actions) * batch["has_previous"][None])
