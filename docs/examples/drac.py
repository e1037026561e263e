"""DrAC (Raileanu et al. 2021) on APDAC: a random crop should change neither policy nor value.

python -m experiments.apdac --env bigfish --algo docs/examples/drac.py:drac --drac-coef 0.1
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import optax

from jaxrl_apdac import PPOConfig, losses, methods, ppo


@dataclass(frozen=True, kw_only=True)
class DrACConfig(PPOConfig):
    drac_coef: float = 0.1
    """Weight of the two consistency terms."""
    crop_padding: int = 12
    """Pixels that are added on each side before a crop of the original size is taken."""


def random_crop(padding: int, frame: jax.Array, key: jax.Array) -> jax.Array:
    padded = jnp.pad(frame, [(padding, padding), (padding, padding), (0, 0)], mode="edge")
    top, left = jax.random.randint(key, (2,), 0, 2 * padding + 1)
    return jax.lax.dynamic_slice(padded, (top, left, 0), frame.shape)


def drac_loss(config, predict, batch, key):
    frames = batch["obs"]
    crop = jax.vmap(partial(random_crop, config.crop_padding))
    clean, cropped = predict(frames), predict(crop(frames, jax.random.split(key, len(frames))))
    total, metrics = losses.ppo_loss(config, clean, batch)
    target = jax.lax.stop_gradient(clean)  # only the prediction for the crop is pulled
    log_probabilities = jax.nn.log_softmax(cropped.logits)
    policy = optax.kl_divergence(log_probabilities, jax.nn.softmax(target.logits)).mean()
    value = optax.l2_loss(cropped.value, target.value).mean()
    total += config.drac_coef * (policy + value)
    return total, metrics | {"loss/drac_policy": policy, "loss/drac_value": value}


drac = methods.apdac.derive(
    "drac", label="DrAC", config=DrACConfig, agent=partial(ppo, objective=drac_loss)
)
