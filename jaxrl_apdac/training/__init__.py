"""The training loop and its parts, blind to the algorithm and the environment."""
