"""The PPO family: agents that learn from each rollout once, and then discard it."""
