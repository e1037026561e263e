"""APRiL and its baselines: agents that learn from a replay of past steps."""
