"""Gymnasium environments with images and discrete actions, for the PPO family."""
