"""Starts an agent from the weights of a saved policy."""

import jax
import jax.numpy as jnp

from jaxrl_apdac.agents.off_policy.pair import PairState
from jaxrl_apdac.agents.on_policy.learner import OnPolicyState
from jaxrl_apdac.interface import InputError, Tree

_NORMALISER_STEPS = 1_000_000
"""A policy file does not say how many states its normaliser has seen, so it counts as this many.

With a small count, the first rollouts would replace the statistics that the actor relies on.
"""


def with_policy_weights(state: Tree, weights: Tree) -> Tree:
    """Put a saved policy's weights into a state that a built-in agent's `init` has just made.

    `weights` is the tree that a trainer's `policy_of` picks from such a state. Target networks and
    exploring actors become copies of the new weights. All that a policy file lacks stays fresh:
    optimisers, counters, the reward scale, critics, and the extra heads of DAAC and IDAAC.
    """
    weights = jax.tree.map(jnp.array, weights)  # Training donates its buffers, so they are copied.
    if isinstance(state, OnPolicyState):
        return state.replace(params=state.params | weights)
    if not isinstance(state, PairState):
        raise InputError(
            "only the state of a built-in agent can start from a saved policy, "
            f"but this agent's state is a {type(state).__name__}"
        )
    learners = {name: old.with_weights(weights[name]) for name, old in state.learners.items()}
    if "moments" in weights:
        moments = weights["moments"]._replace(count=jnp.float32(_NORMALISER_STEPS))
        state = state.replace(moments=moments)
    return state.replace(learners=learners)
