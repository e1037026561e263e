"""Adapters for the Gymnasium environments and MuJoCo scenes that users bring."""
