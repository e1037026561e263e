"""PPO with a cost on how far the policy has moved from the one that played."""

import jax
import jax.numpy as jnp
from learning_rates import Small
from own_loop import NUM_ENVS, SPEC, learn

from jaxrl_apdac import PPOConfig, losses, ppo


def with_kl_cost(weight):
    def loss(config, prediction, batch):
        total, metrics = losses.ppo_loss(config, prediction, batch)
        log_ratio = losses.log_probability(prediction.logits, batch["action"]) - batch["log_prob"]
        kl = jnp.mean(jnp.expm1(log_ratio) - log_ratio)
        return total + weight * kl, metrics | {"kl": kl}

    return loss


def mean_kl(weight):
    config = PPOConfig(num_envs=NUM_ENVS, minibatches=4, epochs=4, learning_rate=3e-3, gamma=0.9)
    agent = ppo(config, Small(), SPEC, loss=with_kl_cost(weight))
    return learn(agent, jax.random.key(0), 20)["kl"].mean()


if __name__ == "__main__":
    free, held = jax.jit(jax.vmap(mean_kl))(jnp.array([0.0, 30.0]))
    print(f"Mean KL without the cost: {free:.4f}; with it: {held:.4f}")
