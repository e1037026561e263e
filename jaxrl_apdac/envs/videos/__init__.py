"""A user's folder of videos, as a cached bank of frames."""

from jaxrl_apdac.envs.videos.bank import cached_bank, open_bank
from jaxrl_apdac.envs.videos.cache import Bank, Clips
from jaxrl_apdac.envs.videos.decode import COLOUR
from jaxrl_apdac.envs.videos.listing import Survey, survey

__all__ = ["COLOUR", "Bank", "Clips", "Survey", "cached_bank", "open_bank", "survey"]
