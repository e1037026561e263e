"""The solids that are drawn for meshes."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from jaxrl_apdac.envs.control.solids import closest, placed, solids
from jaxrl_apdac.raycast.scene import Shape

mujoco = pytest.importorskip("mujoco")

CUBE = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_round, _up = np.mgrid[0 : 2 * np.pi : np.pi / 12, -np.pi / 2 : 1.6 : np.pi / 12].reshape(2, -1)
BALL = np.column_stack([np.cos(_up) * np.cos(_round), np.cos(_up) * np.sin(_round), np.sin(_up)])
CAN = np.column_stack([np.cos(_round), np.sin(_round), np.where(_up > 0, 1, -1)])


def drawn(points):
    """The geom that stands in for a mesh, in the coordinates of the mesh's points."""
    spec = mujoco.MjSpec()
    spec.add_mesh(name="m", uservert=np.unique(points.round(7), axis=0).ravel())
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="m")
    model = spec.compile()
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    fitted = solids(model, np.arange(1), closest)
    geoms = placed(fitted, data.geom_xpos, data.geom_xmat.reshape(1, 3, 3), np.zeros(1))
    return type(geoms)(*(np.asarray(field)[0] for field in geoms))


@pytest.mark.parametrize(
    ("points", "shape", "size"),
    [
        (CUBE * (0.6, 0.38, 0.01), Shape.BOX, (0.6, 0.38, 0.01)),
        (CUBE * (0.5, 0.5, 0.01), Shape.BOX, (0.5, 0.5, 0.01)),
        (CUBE * 0.2, Shape.BOX, (0.2, 0.2, 0.2)),
        (CAN * (0.5, 0.5, 0.01), Shape.CYLINDER, (0.5, 0.01, 0)),
        (CAN * (0.1, 0.1, 0.5), Shape.CYLINDER, (0.1, 0.5, 0)),
        (BALL * (0.1, 0.2, 0.4), Shape.ELLIPSOID, (0.1, 0.2, 0.4)),
        (0.1 * BALL + CAN * (0, 0, 0.4), Shape.CAPSULE, (0.1, 0.4, 0)),
    ],
)
@given(angles=st.tuples(*[st.integers(0, 90)] * 3))
@settings(max_examples=4)
def test_a_mesh_of_a_solid_is_drawn_as_that_solid_however_it_lies(points, shape, size, angles):
    turn = Rotation.from_euler("xyz", angles, degrees=True)
    geom = drawn(turn.apply(points) + np.array([1, -2, 3]))
    assert geom.shape == shape
    np.testing.assert_allclose(np.sort(geom.size), np.sort(size), rtol=0.02)
    np.testing.assert_allclose(geom.position, [1, -2, 3], atol=2e-3)
    own = np.abs((turn.apply(points)) @ geom.rotation).max(axis=0)
    np.testing.assert_allclose(np.sort(own), np.sort(np.abs(points).max(axis=0)), rtol=0.02)


def test_a_lopsided_table_stays_level_and_hides_nothing_on_it():
    foot = 0.02 * CUBE + (0.5, 0.3, -0.1)
    geom = drawn(np.vstack([CUBE * (0.6, 0.4, 0.01), foot]))
    assert geom.shape == Shape.BOX
    assert geom.position[2] + np.abs(geom.rotation[2]) @ geom.size == pytest.approx(0.01, abs=1e-4)
