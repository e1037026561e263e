"""What the control tasks and Atari share, as both train APRiL from a replay."""
