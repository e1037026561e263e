"""The settings of a run on a control task, beside those of its agent and its replay."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from jaxrl_apdac.config import Config, Count, Range


@dataclass(frozen=True, kw_only=True)
class TaskConfig(Config):
    """The task"""

    image_size: Count | None = None
    """The height and width of the images, in pixels."""
    object_radius: Annotated[float, Range(0, 1, above=True)] | None = None
    """The circumradius of NavWorld's objects."""
    clip_values: bool = True
    """Clip the critic's estimate of the next step's value to the returns that the task can give."""


@dataclass(frozen=True, kw_only=True)
class VideoSetConfig(Config):
    """The task"""

    videos: Path | None = None
    """A folder of your own clips. It adds the test set video, where they replace sky and floor."""
    video_frames: Annotated[int, Range(2)] = 30_000
    """The most frames to take from those clips, at 30 kB each."""


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """The networks"""

    critic_hidden: str = "64,64"
    """The widths of each critic's hidden layers."""
    state_hidden: str = "256"
    """The widths of the hidden layers of the state agent's attention, and of its actor."""
    scale_attention: bool = True
    """Multiply the state's softmax attention by the state's size."""
    centre_images: bool = True
    """Subtract each image's median colour."""
    mask_channel: bool = False
    """Give the pixel actor the mask as a further channel, beside the masked image."""
    actor_layers: str = "18x7,32x5,32x3"
    """The pixel actor's convolutions, written like --attention-layers."""
    actor_hidden: str = "256"
    """The widths of the dense layers after them."""
