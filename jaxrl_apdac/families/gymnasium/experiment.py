"""From the settings of a run on a Gymnasium environment to an experiment."""

from jaxrl_apdac.envs.custom.gym_game import GymGame
from jaxrl_apdac.families.procgen.experiment import GameSets, ppo_experiment
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.experiment import Experiment

_BRIEF = "--steps 16k --num-envs 16 --rollout-steps 64 --minibatches 4 --eval-episodes 20"


def build(settings: Settings[GymGame], execution: Execution) -> Experiment:
    game = settings.environment
    games = GameSets(game.spec, game.make, {"test": game.make}, {}, 4 * game.time_limit)
    short_run = [
        "apdac",
        "--env",
        game.id or settings.origin.get("env", game.name),
        *_BRIEF.split(),
    ]
    return ppo_experiment(settings, games, execution, short_run)
