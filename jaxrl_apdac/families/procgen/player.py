"""Scoring and filming a Procgen run's policies, on its evaluation sets or on any levels."""

from dataclasses import replace
from functools import partial

from jaxrl_apdac.envs.procgen import ALL_LEVELS, Procgen, choose_difficulty, fixed_levels
from jaxrl_apdac.families.procgen.settings import LevelConfig, first_test_level
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.networks.rebuilding import PolicyNetwork
from jaxrl_apdac.playback.sampling_player import SamplingPlayer, Sets
from jaxrl_apdac.playback.saved import Request
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.execution import Execution


def player(
    settings: Settings[str], network: PolicyNetwork, request: Request, execution: Execution
) -> SamplingPlayer:
    request.allow_only("Procgen", "start_level", "num_levels", "difficulty", "eval_seed")
    config = settings.section(LevelConfig)
    difficulty = choose_difficulty(settings.env, request.difficulty or config.difficulty)
    sets = replace(config, difficulty=difficulty).levels(
        settings.env, first_test_level(settings.values)
    )
    levels = {name: sets[name] for name in request.chosen(sets)}
    if (request.start_level, request.num_levels) != (None, None):
        if request.sets:
            raise InputError("give either --sets or a range of levels, not both")
        if fixed_levels(settings.env, difficulty):
            raise InputError("exploration has one fixed level; for others, add --difficulty hard")
        first, count = request.start_level or 0, request.num_levels
        numbers = range(first, ALL_LEVELS.stop if count == 0 else first + (count or 1))
        levels = {f"levels-{first}-{numbers.stop - 1}": replace(sets["test"], numbers=numbers)}
    suffix = ("" if difficulty == config.difficulty else f"-{difficulty}") + request.draw_suffix
    played: Sets = {
        name + suffix: (name, partial(Procgen, chosen, threads=execution.threads))
        for name, chosen in levels.items()
    }
    return SamplingPlayer(network, request, execution, played, levels=True)
