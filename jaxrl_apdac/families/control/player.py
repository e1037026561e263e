"""Scoring and filming an APRiL run's policies on its fixed sets of scenes."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.envs.control.tasks import Task
from jaxrl_apdac.envs.videos import COLOUR, Clips, cached_bank, survey
from jaxrl_apdac.families.control.evaluation import ControlEvaluation, clips_in
from jaxrl_apdac.families.control.settings import TaskConfig, VideoSetConfig
from jaxrl_apdac.families.control.trainer import for_playing
from jaxrl_apdac.interface import InputError, Tree
from jaxrl_apdac.networks.rebuilding import AprilActors
from jaxrl_apdac.playback.film import Camera, attention_panels, gif, in_batches, newest_in_colour
from jaxrl_apdac.playback.saved import Request, Saved, episode_rows
from jaxrl_apdac.runs.schema import Row
from jaxrl_apdac.settings import Settings
from jaxrl_apdac.training.execution import Execution

_FRAMES_PER_SECOND = {"navworld": 4, "jaco": 5, "walker": 20}


class ControlPlayer:
    def __init__(
        self, settings: Settings[Task], network: AprilActors, request: Request, execution: Execution
    ) -> None:
        request.allow_only("a control task, whose scenes are fixed --sets", "clips")
        if request.clips and not settings.environment.has_backdrop:
            raise InputError(f"--clips does not apply to {settings.env}, which has no sky or floor")
        self._request, self._settings = request, settings
        self._evaluation = ControlEvaluation(
            settings, for_playing(network, settings), execution, _clips(settings, request)
        )
        self.sets = request.chosen(self._evaluation.sets)

    def score(self, name: str, saved: Saved, episodes: int) -> list[Row]:
        played = self._evaluation.play(name, [saved.header["seed"]], [saved.weights], episodes)
        return episode_rows(played)

    def film(self, name: str, saved: Saved) -> Iterator[tuple[str, bytes]]:
        camera = Camera(self._request.video_steps)
        size = self._settings.section(TaskConfig).image_size
        self._evaluation.play(
            name,
            [saved.header["seed"]],
            [saved.weights],
            self._request.videos,
            view={"image_size": size or self._settings.environment.image_size},
            watch=camera.watch,
        )
        for number, obs in enumerate(camera.episodes()):
            speed = _FRAMES_PER_SECOND.get(self._settings.env, 20)
            yield f"{name}-{number}.gif", gif(self._panels(saved, obs), speed)

    def openings(self, name: str, saved: Saved, count: int) -> dict[str, NDArray[np.uint8]]:
        """Return the panels of a video for the first frame of each of a set's first scenes."""
        scenes = self._evaluation.scenes(name, saved.header["seed"], count)
        return self._panels(
            saved, jax.device_get(self._evaluation.make_env(name, scenes).reset().obs)
        )

    def _panels(self, saved: Saved, obs: Tree) -> dict[str, NDArray[np.uint8]]:
        frames = newest_in_colour(obs["image"])
        if not self._evaluation.has_attention:
            return {"frame": frames}
        weights = self._evaluation.network.weights(saved.weights)
        return attention_panels(frames, *in_batches(partial(self._evaluation.maps, weights), obs))


def _clips(settings: Settings[Task], request: Request) -> Callable[[], Clips] | None:
    """No clip is trained on, so any that are given may take the place of the run's own."""
    recorded = settings.recorded
    frames = int(recorded.get("video_frames", VideoSetConfig.video_frames))
    if request.clips:
        survey(request.clips)  # a bad folder is refused before any set is played
        return partial(clips_in, request.clips, frames)

    def from_cache() -> Clips:
        if (bank := cached_bank(str(recorded["videos"]), frames, COLOUR)) is None:
            raise InputError("this run's videos are not in the cache. Give a folder with --clips.")
        return bank.everything()

    return from_cache if "videos" in recorded else None


player = ControlPlayer
