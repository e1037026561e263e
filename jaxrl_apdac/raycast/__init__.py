"""The ray-caster, which draws images and object labels in pure JAX."""
