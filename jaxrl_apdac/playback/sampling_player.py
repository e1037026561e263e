"""Scoring and filming a policy of the PPO family."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxrl_apdac.interface import MakeEnv
from jaxrl_apdac.networks.rebuilding import PolicyNetwork
from jaxrl_apdac.playback.film import Camera, gif, in_batches, newest_in_colour
from jaxrl_apdac.playback.saliency import gate_plot, look_inside, overlay
from jaxrl_apdac.playback.saved import Request, Saved, episode_rows
from jaxrl_apdac.runs.schema import Row
from jaxrl_apdac.training.evaluate import Episodes, Evaluator
from jaxrl_apdac.training.execution import Execution

_FRAMES_PER_SECOND = 15  # the rate that Procgen is made for

type Sets = Mapping[str, tuple[str, MakeEnv]]
"""For the name that a set's files get, its name in training and its environments."""


class SamplingPlayer:
    def __init__(
        self,
        network: PolicyNetwork,
        request: Request,
        execution: Execution,
        sets: Sets,
        *,
        levels: bool,
    ) -> None:
        """If `levels` is set, the scores and videos name each episode's level."""
        self._request, self._sets, self._levels, self.sets = request, sets, levels, list(sets)
        self._network = network
        self._evaluator = Evaluator(self._network.act, execution)
        self._look_inside = jax.jit(partial(look_inside, self._network.module))

    def score(self, name: str, saved: Saved, episodes: int) -> list[Row]:
        return episode_rows(self._play(name, saved, episodes), *["level"] * self._levels)

    def film(self, name: str, saved: Saved) -> Iterator[tuple[str, bytes]]:
        camera, count = Camera(self._request.video_steps), self._request.videos
        levels = self._play(name, saved, count, watch=camera.watch).info["level"][0]
        weights = jax.device_put(self._network.weights(saved.weights))
        inspect, gates = partial(self._look_inside, weights), []
        for number, (frames, level) in enumerate(zip(camera.episodes(), levels, strict=True)):
            insight, frames = in_batches(inspect, frames), newest_in_colour(frames)
            panels = {f"level {level}" if self._levels else "frame": frames}
            panels["policy saliency"] = overlay(frames, insight.policy)
            panels["value saliency"] = overlay(frames, insight.value)
            gates.append(insight.gates)
            yield f"{name}-{number}.gif", gif(panels, _FRAMES_PER_SECOND)
        if gates[0]:
            header = saved.header
            title = f"Attention gates: {header['settings']['env']}, seed {header['seed']}, {name}"
            joined = jax.tree.map(lambda *parts: np.concatenate(parts), *gates)
            yield f"{name}-gates.png", gate_plot(joined, title)

    def _play(self, name: str, saved: Saved, episodes: int, **hooks: Any) -> Episodes:
        purpose, make_env = self._sets[name]
        return self._evaluator.play(
            make_env,
            purpose,
            [saved.header["seed"]],
            self._request.draw(saved),
            [self._network.weights(saved.weights)],
            episodes,
            **hooks,
        )
