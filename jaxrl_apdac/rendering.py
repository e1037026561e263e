"""The ray-caster: images and object labels from geom poses, in pure JAX. This module is public."""

from jaxrl_apdac.raycast.scene import Camera, Geoms, Look, Material, Shape, Texture, look_at, render

__all__ = ["Camera", "Geoms", "Look", "Material", "Shape", "Texture", "look_at", "render"]
