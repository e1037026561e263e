"""Atari games, and the backgrounds that can be swapped into them."""
