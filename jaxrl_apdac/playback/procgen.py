"""A Procgen run's policies, on its own sets or on any levels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxrl_apdac.checks import choose
from jaxrl_apdac.envs.procgen import ALL_LEVELS, DIFFICULTIES, Procgen
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.playback.film import Camera, gif, in_batches
from jaxrl_apdac.playback.saliency import gate_plot, look_inside, overlay
from jaxrl_apdac.playback.saved import Request, Saved, episode_rows
from jaxrl_apdac.policy import PolicyNetwork
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.procgen_settings import ProcgenSettings
from jaxrl_apdac.training.evaluate import Episodes, Evaluator
from jaxrl_apdac.training.machine import cores
from jaxrl_apdac.training.tuning import Tuning

_FRAMES_PER_SECOND = 15  # the rate that Procgen is made for


class ProcgenPlayer:
    def __init__(self, header: Record, request: Request, tuning: Tuning) -> None:
        request.allow_only("Procgen", "start_level", "num_levels", "difficulty", "eval_seed")
        self._request = request
        self._network = PolicyNetwork.build(
            header["network"], dtype=tuning.precision, kernels=tuning.kernels
        )
        self._evaluator = Evaluator(self._network.act, tuning)
        self._look = jax.jit(partial(look_inside, self._network.module))

        settings = ProcgenSettings(**header["settings"])
        difficulty = choose("difficulty", request.difficulty or settings.difficulty, DIFFICULTIES)
        own = replace(settings, difficulty=difficulty).levels()
        levels = {name: own[name] for name in request.chosen(own)}
        if (request.start_level, request.num_levels) != (None, None):
            if request.sets:
                raise InputError("give either --sets or a range of levels, not both")
            first, count = request.start_level or 0, request.num_levels
            numbers = range(first, ALL_LEVELS.stop if count == 0 else first + (count or 1))
            levels = {f"levels-{first}-{numbers.stop - 1}": replace(own["test"], numbers=numbers)}
        suffix = "" if difficulty == settings.difficulty else f"-{difficulty}"
        suffix += request.draw_suffix
        self._levels = {name + suffix: (name, own) for name, own in levels.items()}
        self.sets = list(self._levels)

    def score(self, name: str, saved: Saved, episodes: int) -> list[Record]:
        return episode_rows(self._play(name, saved, episodes), "level")

    def film(self, name: str, saved: Saved) -> Iterator[tuple[str, bytes]]:
        camera, count = Camera(self._request.video_steps), self._request.videos
        levels = self._play(name, saved, count, watch=camera.watch).info["level"][0]
        look, gates = partial(self._look, jax.device_put(self._network.weights(saved.weights))), []
        for number, (frames, level) in enumerate(zip(camera.episodes(), levels, strict=True)):
            insight = in_batches(look, frames)
            panels = {f"level {level}": frames}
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
        purpose, levels = self._levels[name]
        return self._evaluator.play(
            partial(Procgen, levels, threads=cores()),
            purpose,
            [saved.header["seed"]],
            self._request.draw(saved),
            [self._network.weights(saved.weights)],
            episodes,
            **hooks,
        )
