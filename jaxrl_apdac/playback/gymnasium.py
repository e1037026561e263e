"""The policies of a run on a Gymnasium environment."""

from jaxrl_apdac.envs.custom.gym_game import GymGame
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.playback.on_policy import OnPolicyPlayer
from jaxrl_apdac.playback.saved import OWN_ENVIRONMENT, Request
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.training.execution import Execution


def gymnasium_player(header: Record, request: Request, execution: Execution) -> OnPolicyPlayer:
    request.allow_only("a Gymnasium environment", "eval_seed")
    if "gymnasium_id" not in header["settings"]:
        raise InputError(OWN_ENVIRONMENT)
    make_env = GymGame(header["settings"]["gymnasium_id"]).make
    sets = {name + request.draw_suffix: (name, make_env) for name in request.chosen(["test"])}
    return OnPolicyPlayer(header, request, execution, sets, levels=False)
