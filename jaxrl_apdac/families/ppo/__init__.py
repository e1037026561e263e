"""The PPO family, on Procgen and on Gymnasium environments."""
