"""APRiL and its baselines, on the control tasks and on Atari."""
