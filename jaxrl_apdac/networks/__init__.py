"""Linen modules. Their parameter names are part of the run format."""
