"""The one way from a method to its networks and agent, and from a trainer to an experiment."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from jaxrl_apdac.agents import pair
from jaxrl_apdac.base.interface import Agent, EnvSpec, Tree
from jaxrl_apdac.base.method import Method
from jaxrl_apdac.families.fine_tuning import starting_from_initial
from jaxrl_apdac.networks.descriptions import Description
from jaxrl_apdac.networks.rebuilding import AprilActors, PolicyNetwork, build_network, with_own_act
from jaxrl_apdac.training.costs import Costs
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment
from jaxrl_apdac.training.programs import rehearse
from jaxrl_apdac.training.replay_trainer import ReplayTrainer
from jaxrl_apdac.training.rollout_trainer import RolloutTrainer
from jaxrl_apdac.training.settings import Settings

type MakeAgent = Callable[[Any, EnvSpec, Method, Any], Agent[Any, Any]]
"""(network, spec, method, config) -> the agent, from the arguments that the family gives it."""


def assemble(
    settings: Settings[Any],
    execution: Execution,
    standard: Description,
    spec: EnvSpec,
    make_agent: MakeAgent,
) -> tuple[Any, Agent[Any, Any]]:
    """The method's networks in place of the `standard` ones, and its agent."""
    change = partial(settings.method.network, config := settings.agent_config())
    network = build_network(standard, change, execution.precision, execution.kernels)
    network = as_it_acts(network, settings, spec, make_agent)
    agent = make_agent(network, spec, settings.method, config)
    return network, starting_from_initial(agent, network, settings)


def as_it_acts(
    network: PolicyNetwork | AprilActors, settings: Settings[Any], spec: EnvSpec, make: MakeAgent
) -> Any:
    """Add the `own_act` of a user's method."""
    method, config = settings.method, settings.section(settings.method.config)
    if isinstance(network, PolicyNetwork):
        return network.acting_as(method, config)
    obs = jax.eval_shape(lambda: spec.blank_obs(1))
    return with_own_act(
        network, method, lambda row: make(network, spec, row, config), pair.policy_weights, obs
    )


def experiment(
    settings: Settings[Any],
    network: PolicyNetwork | AprilActors,
    trainer: RolloutTrainer | ReplayTrainer,
    obs: Tree,
    costs: Costs,
    **fields: Any,
) -> Experiment:
    """`obs` is the shape of one observation, and `fields` are the family's own."""
    if settings.method.parent or settings.method.users_code:
        rehearse(trainer, obs)
    return Experiment(
        trainer=trainer,
        network=network.description,
        footprint=costs.footprint,
        disk=costs.disk(settings.budget // trainer.steps_per_iteration),
        large_snapshots=costs.large_snapshots,
        **fields,
    )
