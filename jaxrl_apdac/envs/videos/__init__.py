"""A user's folder of videos, as a cached bank of frames."""
