"""Attention-based generalisation in reinforcement learning.

The names in `__all__` and the commands' flags are the public interface, which later releases
keep. Every submodule but `rendering` is private.
"""

from jaxrl_apdac import rendering
from jaxrl_apdac.policy import Policy, load_policy

__all__ = ["Policy", "load_policy", "rendering"]
