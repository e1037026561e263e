"""A user's folder of videos, as a cached bank of grey frames."""

from jaxrl_apdac.envs.atari.videos.bank import cached_bank, open_bank
from jaxrl_apdac.envs.atari.videos.cache import Bank, Clips
from jaxrl_apdac.envs.atari.videos.listing import Survey, survey

__all__ = ["Bank", "Clips", "Survey", "cached_bank", "open_bank", "survey"]
