"""Each agent is a config, a state and a factory of pure functions."""
