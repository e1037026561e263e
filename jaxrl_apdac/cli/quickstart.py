"""`quickstart`: a first run that a CPU finishes in minutes, with a result to look at."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxrl_apdac.base.config import Config, CountFromZero
from jaxrl_apdac.cli import train
from jaxrl_apdac.cli.flags import parse
from jaxrl_apdac.envs.procgen import SPEC, Levels, Procgen
from jaxrl_apdac.families.ppo.settings import LevelConfig
from jaxrl_apdac.families.registry import open_player
from jaxrl_apdac.launch.display import mean_with_interval
from jaxrl_apdac.launch.messages import command_line
from jaxrl_apdac.policies.saved import Request, read_saved
from jaxrl_apdac.runs.records import POLICY, read_scores, seed_path, write_atomically
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.machine import cores
from jaxrl_apdac.training.seeds import streams_for

_GAME, _NAME = "starpilot", "quickstart"
_RECIPE = f"--env {_GAME} --preset fast --name {_NAME} --steps 300k --eval-episodes 300"
_RANDOM_EPISODES = 300


@dataclass(frozen=True, kw_only=True)
class _Flags(Config):
    """Train APDAC briefly on StarPilot, and test and film it on levels that it never saw."""

    out: Path = Path("runs-try")
    """The run goes to OUT/starpilot/quickstart."""
    seed: CountFromZero = 0
    """The number of the seed to train."""


def run(argv: Sequence[str]) -> int:
    flags = parse(_Flags, "quickstart", argv)
    words = [*_RECIPE.split(), "--first-seed", str(flags.seed), f"--out={flags.out}"]
    print(f"This takes a few minutes. The training is that of\n  {command_line('apdac', *words)}\n")
    if status := train.run("apdac", words):
        return status
    folder = seed_path(flags.out / _GAME / _NAME, flags.seed)
    print("\nPlaying at random for comparison, and filming the policy.", flush=True)
    film = _film(folder)
    _compare(folder)
    print("\nNext, give it the preset's whole budget, which takes a recent core 20 minutes:")
    print(f"  {command_line('apdac', '--env', _GAME, '--preset', 'fast')}")
    print(
        f"\nWatch it play a level that it never saw, beside the pixels that it reacts to:\n  {film}"
    )
    return 0


def _compare(folder: Path) -> None:
    scores = read_scores(folder)
    assert scores is not None, "a run that ends well has its scores"
    sets = LevelConfig().levels(_GAME)
    print(f"\n{'Mean return, 95% interval':<28}{'APDAC':<15}{'random play':<15}APDAC's lead")
    for name, label in (("train", "the levels it trained on"), ("test", "levels it never saw")):
        learned, random = scores["returns"][name], random_returns(sets[name], _RANDOM_EPISODES)
        lead = f"{lead_in_standard_errors(learned, random):.1f} standard errors"
        print(
            f"  {label:<26}{mean_with_interval(learned):<15}{mean_with_interval(random):<15}{lead}"
        )


def _film(folder: Path) -> Path:
    saved, request = read_saved(folder / POLICY), Request(videos=1)
    name, gif = next(open_player(saved, request, Execution.choose()).film("test", saved))
    path = folder / "evaluation" / name
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, gif)
    return path


def random_returns(levels: Levels, episodes: int) -> list[float]:
    """The returns of uniformly random actions, which are the same on every call."""
    games = Procgen(levels, streams_for(0, "random play", 0, episodes), cores())
    random, returns, live = np.random.default_rng(0), np.zeros(episodes), np.ones(episodes, bool)
    games.reset()
    while live.any():
        now = games.step(random.integers(SPEC.num_actions, size=episodes), live)
        returns[live] += now.reward[live]
        live &= ~(now.terminated | now.truncated)
    return [float(value) for value in returns]


def lead_in_standard_errors(returns: Sequence[float], others: Sequence[float]) -> float:
    """How far the first mean lies above the second, in standard errors of their difference."""
    variance = sum(np.var(sample, ddof=1) / len(sample) for sample in (returns, others))
    return float((np.mean(returns) - np.mean(others)) / np.sqrt(variance))
