"""Atari games, on which APRiL trains with double DQN."""
