"""Scoring and filming the policies of a run on a Gymnasium environment."""

from jaxrl_apdac.envs.custom.gym_game import GymGame
from jaxrl_apdac.networks.rebuilding import PolicyNetwork
from jaxrl_apdac.playback.sampling_player import SamplingPlayer
from jaxrl_apdac.playback.saved import Request
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.execution import Execution


def player(
    settings: Settings[GymGame], network: PolicyNetwork, request: Request, execution: Execution
) -> SamplingPlayer:
    request.allow_only("a Gymnasium environment", "eval_seed")
    make_env = settings.environment.make
    sets = {name + request.draw_suffix: (name, make_env) for name in request.chosen(["test"])}
    return SamplingPlayer(network, request, execution, sets, levels=False)
