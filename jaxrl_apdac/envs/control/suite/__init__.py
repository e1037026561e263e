"""Tasks of the DeepMind Control Suite (Tassa et al. 2018), drawn by the ray-caster."""
