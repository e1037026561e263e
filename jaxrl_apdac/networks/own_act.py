"""Playing a policy through the `act` of a user's agent, where that differs from ours."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_apdac.base.interface import Agent, InputError, Tree

_BRANCH = "acting"


class OwnAct:
    """An agent's `act` without exploration, as a function of what a policy file holds.

    That file holds the networks' weights. Whatever else `act` reads from the agent's state, such
    as averaged weights or a temperature, is kept beside them under `acting`.
    """

    def __init__(
        self, agent: Agent[Any, Any], policy_of: Callable[[Tree], Tree], obs: Tree
    ) -> None:
        """`policy_of` picks the networks' weights from a state. `obs` is a batch's shape."""
        self._agent, self._policy_of = agent, policy_of
        state = jax.eval_shape(agent.init, jax.random.key(0))
        places, self._structure = jax.tree.flatten_with_path(state)
        self._paths = [jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in places]
        self._blank = [shape for _, shape in places]
        in_policy = {id(shape): i for i, shape in enumerate(jax.tree.leaves(policy_of(state)))}
        self._policy_indices = [in_policy.get(id(shape)) for shape in self._blank]
        action = jax.jit(partial(_action, agent))
        read = jax.tree.leaves(arguments_read(action, state, obs, jax.random.key(0))[0])
        self._further = [i for i, at in enumerate(self._policy_indices) if read[i] and at is None]
        self.shapes = jax.eval_shape(self.policy_of, state)

    def policy_of(self, state: Tree) -> Tree:
        leaves = jax.tree.leaves(state)
        further = {self._paths[i]: leaves[i] for i in self._further}
        return {**self._policy_of(state), _BRANCH: further}

    def __call__(self, weights: Tree, obs: Tree, key: Array) -> Array:
        return self.step(weights, obs, key, None)[0]

    def step(self, weights: Tree, obs: Tree, key: Array, carry: Array | None) -> tuple[Array, Any]:
        """The actions, and the next carry if one was given."""
        policy = jax.tree.leaves({name: x for name, x in weights.items() if name != _BRANCH})
        leaves = [
            jnp.zeros_like(blank) if index is None else policy[index]
            for blank, index in zip(self._blank, self._policy_indices, strict=True)
        ]
        for i in self._further:
            leaves[i] = weights[_BRANCH][self._paths[i]]
        state, given = jax.tree.unflatten(self._structure, leaves), {"carry": carry}
        action, extras = self._agent.act(
            state, obs, key, explore=False, **({} if carry is None else given)
        )
        return action, None if carry is None else extras["carry"]


def act_alike(agent: Agent[Any, Any], built_in: Callable[[], Agent[Any, Any]], obs: Tree) -> bool:
    """Whether an agent chooses its actions in evaluation by the same program as a built-in one."""

    def program(agent: Agent[Any, Any]) -> str:
        key = jax.random.key(0)
        state = jax.eval_shape(agent.init, key)
        return jax.jit(partial(_action, agent)).lower(state, obs, key).as_text()

    theirs = program(agent)
    try:
        return theirs == program(built_in())
    except InputError:  # The built-in agent cannot even use this network.
        return False


def arguments_read(function: jax.stages.Wrapped, *arguments: Tree) -> Tree:
    """Say of each leaf of `arguments` whether the function computes with it or returns it."""
    program = function.trace(*arguments).jaxpr
    read = {id(x) for equation in program.eqns for x in equation.invars}
    read.update(map(id, program.outvars))
    flags = [id(x) in read for x in program.invars]
    return jax.tree.unflatten(jax.tree.structure(arguments), flags)


def _action(agent: Agent[Any, Any], state: Tree, obs: Tree, key: Array) -> Array:
    return agent.act(state, obs, key, explore=False)[0]
