"""A Procgen run's policies, on its own sets or on any levels."""

from dataclasses import replace
from functools import partial

from jaxrl_apdac.envs.procgen import ALL_LEVELS, SWITCHES, Procgen, choose_difficulty, fixed_levels
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.playback.on_policy import OnPolicyPlayer, Sets
from jaxrl_apdac.playback.saved import Request
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.procgen_settings import ProcgenSettings
from jaxrl_apdac.training.execution import Execution


def procgen_player(header: Record, request: Request, execution: Execution) -> OnPolicyPlayer:
    request.allow_only("Procgen", "start_level", "num_levels", "difficulty", "eval_seed")
    saved = header["settings"]
    difficulty = choose_difficulty(saved["env"], request.difficulty or saved["difficulty"])
    task = {name: saved[name] for name in ("env", "start_level", "num_levels")}
    task |= {name: saved[name] for name in SWITCHES if name in saved}
    own = ProcgenSettings(**task, difficulty=difficulty).levels()
    levels = {name: own[name] for name in request.chosen(own)}
    if (request.start_level, request.num_levels) != (None, None):
        if request.sets:
            raise InputError("give either --sets or a range of levels, not both")
        if fixed_levels(saved["env"], difficulty):
            raise InputError("exploration has one fixed level; for others, add --difficulty hard")
        first, count = request.start_level or 0, request.num_levels
        numbers = range(first, ALL_LEVELS.stop if count == 0 else first + (count or 1))
        levels = {f"levels-{first}-{numbers.stop - 1}": replace(own["test"], numbers=numbers)}
    suffix = ("" if difficulty == saved["difficulty"] else f"-{difficulty}") + request.draw_suffix
    sets: Sets = {
        name + suffix: (name, partial(Procgen, own, threads=execution.threads))
        for name, own in levels.items()
    }
    return OnPolicyPlayer(header, request, execution, sets, levels=True)
