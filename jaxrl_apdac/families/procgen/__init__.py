"""Procgen, on which the PPO family trains."""
