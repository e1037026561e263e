"""Scoring and filming policies. A family gives its sets of episodes and its films' panels."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import TimeStep, Tree
from jaxrl_apdac.networks.rebuilding import AprilActors, PolicyNetwork
from jaxrl_apdac.ops.trees import Named
from jaxrl_apdac.policies.film import Camera, gif
from jaxrl_apdac.policies.saved import PolicyFile, Request
from jaxrl_apdac.runs.records import Row, Scores
from jaxrl_apdac.training.evaluate import Episodes
from jaxrl_apdac.training.seeds import Batching
from jaxrl_apdac.training.settings import RunOptions
from jaxrl_apdac.training.status import Tick, in_parts

type Panels = dict[str, NDArray[np.uint8]]
"""Pictures of the same frames, by their titles."""


class AttentionMeter:
    """Averages the attention by region, over every few frames of each episode from its first."""

    def __init__(
        self,
        measure: Callable[[Tree, Tree], tuple[Array, Array]],
        weights: Sequence[Tree],
        regions: Sequence[str],
        every: int,
    ) -> None:
        """`measure` returns the summed attention and the pixel count, as (frame, region)."""
        self._measure, self._weights, self._regions, self._every = measure, weights, regions, every
        self._totals = np.zeros((len(weights), 2, len(regions)))

    def watch(self, step: TimeStep, live: NDArray[np.bool_]) -> None:
        if step.info["time"][live][0] % self._every == 0:
            rows = Batching("map").split((step.obs, live), len(self._weights))
            for totals, weights, (obs, mask) in zip(self._totals, self._weights, rows, strict=True):
                totals += np.array(self._measure(weights, obs))[:, mask].sum(1)

    def means(self, index: int) -> dict[str, float]:
        regions = zip(self._regions, *self._totals[index].tolist(), strict=True)
        return {region: total / pixels for region, total, pixels in regions if pixels}


class Sets(ABC):
    """The sets of episodes on which a run is scored. This is the `Evaluation` of every family.

    Weights that are `Named` are as in `policy.safetensors`. The others have passed through
    `network.weights`.
    """

    names: Sequence[str]
    network: PolicyNetwork | AprilActors
    options: RunOptions
    frames_per_second = 15
    facts: Sequence[str] = ()
    """The entries of the environment's `info` that a list of episodes shows."""

    @abstractmethod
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
        """Play a set's first episodes for each seed. `hooks` go to the `Evaluator`."""

    def panels(self, weights: Tree, obs: Tree) -> Panels:
        """What a film shows of a batch of observations, unless the family makes its own `films`."""
        raise NotImplementedError

    def meter(self, weights: Sequence[Tree]) -> AttentionMeter | None:
        return None

    def opening(self, name: str, seed: int, count: int) -> Tree:
        """Observations of `count` scenes, for a report's attention maps."""
        raise NotImplementedError

    def films(
        self, name: str, saved: PolicyFile, episodes: Sequence[Tree], played: Episodes
    ) -> Iterator[tuple[str, bytes]]:
        """The names and contents of the files that show some episodes' observations."""
        weights = self.network.weights(saved.weights)
        for number, obs in enumerate(episodes):
            yield f"{name}-{number}.gif", gif(self.panels(weights, obs), self.frames_per_second)

    def score(
        self, seeds: Sequence[int], step: int, weights: Sequence[Named], tick: Tick
    ) -> list[Scores]:
        return self._score(self.names, seeds, step, weights, self.options.eval_episodes, tick)

    def _score(
        self,
        names: Sequence[str],
        seeds: Sequence[int],
        step: int,
        weights: Sequence[Named],
        episodes: int,
        tick: Tick,
    ) -> list[Scores]:
        scores: defaultdict[int, Scores] = defaultdict(lambda: Scores(returns={}))
        for name, part in in_parts(tick, names):
            meter = self.meter(list(map(self.network.weights, weights)))
            watch: dict[str, Any] = {"watch": meter.watch} if meter else {}
            played = self.play(name, seeds, step, weights, episodes, tick=part, **watch)
            for index, returns in enumerate(played.returns):
                scores[index]["returns"][name] = returns.tolist()
                if meter:
                    scores[index].setdefault("attention", {})[name] = meter.means(index)
        return list(scores.values())


def curve_point(score: Scores, shown: str) -> Row:
    """Convert a score to metrics: each set's mean return, and the attention on the set `shown`."""
    row = {f"{name}/return": float(np.mean(values)) for name, values in score["returns"].items()}
    attention = score.get("attention", {}).get(shown, {})
    return row | {f"attention/{region}": mean for region, mean in attention.items()}


@dataclass(frozen=True)
class Player:
    """Plays the saved policies of one run."""

    source: Sets
    request: Request
    sets: Mapping[str, str]
    """For the name that a set's files get, its name in `source`."""

    @staticmethod
    def of(source: Sets, request: Request, suffix: str = "") -> "Player":
        suffix += "" if request.eval_seed is None else f"-draw-{request.eval_seed}"
        return Player(source, request, {x + suffix: x for x in request.chosen(source.names)})

    def score(self, name: str, saved: PolicyFile, episodes: int) -> list[Row]:
        """A row for each episode, with its `return`."""
        played = self._play(name, saved, episodes)
        columns = {fact: played.info[fact] for fact in self.source.facts}
        columns |= {"length": played.lengths, "return": played.returns}
        rows = zip(*(column[0].tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def film(self, name: str, saved: PolicyFile) -> Iterator[tuple[str, bytes]]:
        """The names and contents of files that show the set's first episodes."""
        camera = Camera(self.request.video_steps)
        played = self._play(name, saved, self.request.videos, filming=True, watch=camera.watch)
        return self.source.films(name, saved, list(camera.episodes()), played)

    def openings(self, name: str, saved: PolicyFile, count: int) -> Panels:
        obs = self.source.opening(name, saved.header["seed"], count)
        return self.source.panels(self.source.network.weights(saved.weights), obs)

    def _play(self, name: str, saved: PolicyFile, episodes: int, **hooks: Any) -> Episodes:
        """Training scores a policy with its step as the seed of the draw."""
        header, draw = saved.header, self.request.eval_seed
        step = header["step"] if draw is None else draw
        seeds, weights = [header["seed"]], [saved.weights]
        return self.source.play(self.sets[name], seeds, step, weights, episodes, **hooks)
