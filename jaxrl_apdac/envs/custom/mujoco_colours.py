"""Which geoms of a user's MuJoCo scene keep their colours, and what those colours are."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxrl_apdac.envs.control.physics import Model
from jaxrl_apdac.envs.custom.mujoco_model import Objects, geom_colours
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.raycast.scene import Look, Material, Shape


class Colours(NamedTuple):
    """Each field has a row for every geom that is drawn."""

    rgb: NDArray[np.float32]
    kept: NDArray[np.bool_]

    @classmethod
    def of(cls, model: Model, objects: Objects, recolour: Sequence[str]) -> "Colours":
        """Keep every colour but the floor's, and those of the bodies and geoms in `recolour`."""
        kept = np.ones(model.ngeom, bool)
        for name in recolour:
            kept &= ~_geoms_named(model, name)
        is_plane = model.geom_type[objects.geoms] == Shape.PLANE
        if len(planes := objects.geoms[is_plane & (objects.labels == 0)]):
            sides = model.geom_size[planes, :2]
            areas = np.where(sides > 0, sides, np.inf).prod(axis=1)  # a side of 0 is endless
            kept[planes[areas.argmax()]] = False
        rgb = geom_colours(model)[:, :3]
        for geom in objects.geoms[kept[objects.geoms]]:
            rgb[geom] *= _mean_of_texture(model, model.geom_matid[geom])
        return cls(rgb[objects.geoms], kept[objects.geoms])

    def put_back(self, look: Look) -> Look:
        """Replace the random materials of the geoms that keep their colours."""
        materials = jax.tree.map(
            lambda own, random: jax.vmap(jnp.where)(self.kept, own, random),
            Material.matte(jnp.asarray(self.rgb)),
            look.materials,
        )
        return look._replace(materials=materials)


def _geoms_named(model: Model, name: str) -> NDArray[np.bool_]:
    """Mark the geom of this name, and those of the body of this name and of all that it carries."""
    bodies = [model.body(body).name for body in range(model.nbody)]
    geoms = [model.geom(geom).name for geom in range(model.ngeom)]
    if not name or name not in bodies + geoms:
        names = [known for known in bodies + geoms if known]
        raise InputError(f"the model has no body or geom {name!r} to recolour; it has {names}")
    chosen = np.array(bodies) == name
    for body, parent in enumerate(model.body_parentid):  # parents come before their children
        chosen[body] |= chosen[parent]
    return np.asarray(chosen[model.geom_bodyid] | (np.array(geoms) == name))


def _mean_of_texture(model: Model, material: int) -> NDArray[np.float64]:
    """Return the factor by which a material's texture tints it, on average."""
    import mujoco

    texture = -1 if material < 0 else model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]
    if texture < 0:
        return np.ones(3)
    channels = model.tex_nchannel[texture]
    size = model.tex_height[texture] * model.tex_width[texture] * channels
    pixels = model.tex_data[model.tex_adr[texture] :][:size].reshape(-1, channels)
    return np.asarray(pixels[:, :3].mean(axis=0) / 255)
