"""Scoring and filming the policies of the PPO family."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxrl_apdac.base.interface import InputError, MakeEnv, Tree
from jaxrl_apdac.envs.custom.gym_batch import GymGame
from jaxrl_apdac.envs.procgen import ALL_LEVELS, Procgen, choose_difficulty, fixed_levels
from jaxrl_apdac.envs.wrappers import stack_frames
from jaxrl_apdac.families.ppo.carrying import Seen, carrying_games, carrying_policy
from jaxrl_apdac.families.ppo.settings import (
    LevelConfig,
    RolloutConfig,
    first_test_level,
)
from jaxrl_apdac.networks.rebuilding import PolicyNetwork
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.policies.film import gif, in_batches, newest_in_colour
from jaxrl_apdac.policies.play import Player, Sets, curve_point
from jaxrl_apdac.policies.saved import PolicyFile, Request
from jaxrl_apdac.runs.records import Row
from jaxrl_apdac.training.evaluate import Episodes, Evaluator
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.settings import Settings
from jaxrl_apdac.training.status import Tick


def as_seen(make_env: MakeEnv, settings: Settings[Any], network: PolicyNetwork) -> MakeEnv:
    """The games as a run's network takes them: with their frames stacked, and beside its carry."""
    stacked = stack_frames(make_env, settings.section(RolloutConfig).frame_stack)
    return carrying_games(stacked, network.carry_size)


class PPOSets(Sets):
    """The learning curve follows the set named `test`."""

    network: PolicyNetwork

    def __init__(
        self,
        settings: Settings[Any],
        network: PolicyNetwork,
        execution: Execution,
        games: Mapping[str, MakeEnv],
    ) -> None:
        self.names, self.network, self.options = list(games), network, settings.options
        self.facts = () if isinstance(settings.environment, GymGame) else ("level",)
        self._games = {name: as_seen(make, settings, network) for name, make in games.items()}
        self._channels = network.frame_shape[-1] // settings.section(RolloutConfig).frame_stack
        policy = carrying_policy(network.step) if network.carry_size else network.act
        self._evaluator = Evaluator(policy, execution)

    def play(
        self,
        name: str,
        seeds: Sequence[int],
        step: int,
        weights: Sequence[Named],
        episodes: int,
        *,
        filming: bool = False,
        **hooks: Any,
    ) -> Episodes:
        trees = list(map(self.network.weights, weights))
        return self._evaluator.play(self._games[name], name, seeds, step, trees, episodes, **hooks)

    def curve(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Row]:
        episodes = self.options.curve_episodes
        scores = self._score(["test"], seeds, step, weights, episodes, lambda share: None)
        return [curve_point(score, "test") for score in scores]

    def films(
        self, name: str, saved: PolicyFile, episodes: Sequence[Tree], played: Episodes
    ) -> Iterator[tuple[str, bytes]]:
        """The last file plots the attention gates over all of these episodes."""
        # This loads Matplotlib, which training does not need.
        from jaxrl_apdac.policies.saliency import gate_plot, overlay

        weights, gates = jax.device_put(self.network.weights(saved.weights)), []
        for number, (obs, level) in enumerate(zip(episodes, played.info["level"][0], strict=True)):
            seen = obs if isinstance(obs, Seen) else Seen(obs, None)
            insight = in_batches(lambda rows: self._look_inside(weights, *rows), seen)
            frames = newest_in_colour(seen.frames[..., -self._channels :])
            panels = {f"level {level}" if self.facts else "frame": frames}
            panels["policy saliency"] = overlay(frames, insight.policy)
            panels["value saliency"] = overlay(frames, insight.value)
            gates.append(insight.gates)
            yield f"{name}-{number}.gif", gif(panels, self.frames_per_second)
        if gates[0]:
            header = saved.header
            title = f"Attention gates: {header['settings']['env']}, seed {header['seed']}, {name}"
            joined = jax.tree.map(lambda *parts: np.concatenate(parts), *gates)
            yield f"{name}-gates.png", gate_plot(joined, title)

    @cached_property
    def _look_inside(self) -> Any:
        from jaxrl_apdac.policies.saliency import look_inside

        return jax.jit(partial(look_inside, self.network.module))


def procgen_player(
    settings: Settings[str], network: PolicyNetwork, request: Request, execution: Execution
) -> Player:
    """It plays the run's sets, or any range of levels."""
    request.allow_only("Procgen", "start_level", "num_levels", "difficulty", "eval_seed")
    config = settings.section(LevelConfig)
    difficulty = choose_difficulty(settings.env, request.difficulty or config.difficulty)
    levels = replace(config, difficulty=difficulty).levels(
        settings.env, first_test_level(settings.values)
    )
    if (request.start_level, request.num_levels) != (None, None):
        if request.sets:
            raise InputError("give either --sets or a range of levels, not both")
        if fixed_levels(settings.env, difficulty):
            raise InputError("exploration has one fixed level; for others, add --difficulty hard")
        first, count = request.start_level or 0, request.num_levels
        numbers = range(first, ALL_LEVELS.stop if count == 0 else first + (count or 1))
        levels = {f"levels-{first}-{numbers.stop - 1}": replace(levels["test"], numbers=numbers)}
    games = {name: partial(Procgen, x, threads=execution.threads) for name, x in levels.items()}
    suffix = "" if difficulty == config.difficulty else f"-{difficulty}"
    return Player.of(PPOSets(settings, network, execution, games), request, suffix)


def gymnasium_player(
    settings: Settings[GymGame], network: PolicyNetwork, request: Request, execution: Execution
) -> Player:
    request.allow_only("a Gymnasium environment", "eval_seed")
    subprocesses = settings.section(RolloutConfig).subprocesses
    games = {"test": partial(settings.environment.make, subprocesses=subprocesses)}
    return Player.of(PPOSets(settings, network, execution, games), request)
