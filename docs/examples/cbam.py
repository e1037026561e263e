"""APDAC with CBAM (Woo et al. 2018): attention over channels, and then over places.

python -m experiments.apdac --env bigfish --algo docs/examples/cbam.py:cbam
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl_apdac import methods


class CBAM(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels = x.shape[-1]
        mlp = nn.Sequential([nn.Dense(channels // 8), nn.relu, nn.Dense(channels)])
        channel_gate = nn.sigmoid(mlp(x.mean((1, 2))) + mlp(x.max((1, 2))))
        self.sow("intermediates", "channel_gate", channel_gate)  # for Policy.attention and films
        x = x * channel_gate[:, None, None]
        spatial_gate = nn.sigmoid(nn.Conv(1, (7, 7))(jnp.stack([x.mean(-1), x.max(-1)], -1)))
        self.sow("intermediates", "spatial_gate", spatial_gate)
        return x * spatial_gate


cbam = methods.apdac.derive(
    "cbam", label="CBAM", network=lambda config, standard: standard.clone(attention=CBAM)
)
