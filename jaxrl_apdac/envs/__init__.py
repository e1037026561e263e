"""Environments behind the `VectorEnv` interface."""
