"""Trained policies: loading, scoring and filming them."""
