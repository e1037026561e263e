"""Scoring and filming an Atari run's policies, on its training clips or the held-out ones."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.families.atari.clips import bank_of_run
from jaxrl_apdac.families.atari.evaluation import SETS, AtariEvaluation
from jaxrl_apdac.families.atari.trainer import AtariGames, for_playing
from jaxrl_apdac.families.off_policy.settings import method_of
from jaxrl_apdac.interface import Tree
from jaxrl_apdac.networks.descriptions import standard_of
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.playback.film import (
    Camera,
    attention_panels,
    gif,
    in_batches,
    newest_in_colour,
)
from jaxrl_apdac.playback.saved import Request, Saved, episode_rows
from jaxrl_apdac.runs.schema import Row
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.evaluate import Episodes
from jaxrl_apdac.training.execution import Execution
from jaxrl_apdac.training.seeds import streams_for

_FRAMES_PER_SECOND = 15  # the console's 60, at one step in four frames
_VIEWS = ("image", "clean", "foreground")
_OPENING_STEPS = 60  # most games have put their sprites on the screen by then


class AtariPlayer:
    def __init__(
        self, settings: Settings[str], network: AprilActors, request: Request, execution: Execution
    ) -> None:
        clips = ["clips"] if "videos" in settings.recorded else []
        request.allow_only("this Atari run", "eval_seed", *clips)
        self._request, self._method = request, method_of(settings)
        bank = cache(partial(bank_of_run, settings.recorded, request.clips))
        self._games = AtariGames(settings, bank, execution.threads)
        self._games.background("test")  # reports missing clips before anything is written
        network = for_playing(network, settings, self._games.rules.spec(self._games.views))
        self._evaluation = AtariEvaluation(self._games, network, execution)
        self._attend = jax.jit(self._evaluation.attend, static_argnums=0)
        self._purposes = {name + request.draw_suffix: name for name in request.chosen(SETS)}
        self.sets = list(self._purposes)

    def score(self, name: str, saved: Saved, episodes: int) -> list[Row]:
        return episode_rows(self._play(name, saved, episodes))

    def film(self, name: str, saved: Saved) -> Iterator[tuple[str, bytes]]:
        camera = Camera(self._request.video_steps)
        self._play(name, saved, self._request.videos, views=_VIEWS, watch=camera.watch)
        for number, obs in enumerate(camera.episodes()):
            yield f"{name}-{number}.gif", gif(self._panels(saved, obs), _FRAMES_PER_SECOND)

    def openings(self, name: str, saved: Saved, count: int) -> dict[str, NDArray[np.uint8]]:
        """Return the panels of a video for `count` frames, each a few seconds into random play."""
        streams = streams_for(saved.header["seed"], f"eval/{name}", 0, count)
        env, random = self._games.evaluation(name, _VIEWS)(streams), np.random.default_rng(0)
        time_step, actions = env.reset(), standard_of(saved.header["network"])["num_actions"]
        for _ in range(_OPENING_STEPS):
            time_step = env.step(random.integers(actions, size=count))
        return self._panels(saved, jax.device_get(time_step.obs))

    def _play(self, name: str, saved: Saved, episodes: int, **hooks: Any) -> Episodes:
        seeds, draw = [saved.header["seed"]], self._request.draw(saved)
        purpose = self._purposes[name]
        return self._evaluation.play(purpose, seeds, draw, [saved.weights], episodes, **hooks)

    def _panels(self, saved: Saved, obs: Tree) -> dict[str, NDArray[np.uint8]]:
        frames = newest_in_colour(obs["image"])
        if not self._evaluation.has_attention:
            return {"frame": frames}
        weights = self._evaluation.network.weights(saved.weights)
        maps = {
            agent: in_batches(partial(self._attend, agent, weights), obs)
            for agent in self._method.agents
        }
        if self._method.teacher == "foreground":
            maps["state"] = obs["foreground"].max(-1) / 255
        return attention_panels(frames, maps["pixel"], maps.get("state"))


player = AtariPlayer
