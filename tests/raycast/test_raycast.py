"""Every scene has two geoms and one image size, so that the ray-caster compiles once."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jaxrl_apdac.raycast import shapes
from jaxrl_apdac.raycast.scene import Camera, Geoms, Look, Material, Shape, Texture, look_at, render

HEIGHT, WIDTH = 41, 61
CENTRE = 20, 30
NOTHING = -1, (1, 1, 1), (0, 0, 0)
RED, BLUE = (1.0, 0.0, 0.0), (0.0, 0.0, 1.0)
# From 10 up with tan(fovy / 2) = 0.205, a pixel is 0.1 wide at z = 0.
ABOVE = Camera(np.array([0.0, 0, 10]), np.eye(3), np.rad2deg(2 * np.arctan(0.205)))
_render = jax.jit(partial(render, height=HEIGHT, width=WIDTH))


@pytest.fixture(autouse=True)
def _no_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        yield


def scene(first, second=NOTHING, *, rotation=None, camera=ABOVE, light=(0, 0, 1), **material):
    """Red geoms, each (shape, size, position), labelled 3 and 200, under a blue sky."""
    shape, size, position = zip(first, second, strict=True)
    rotations = np.stack([np.eye(3) if rotation is None else rotation, np.eye(3)])
    size, position = np.array([size, position], float)
    geoms = Geoms(np.array(shape), size, position, rotations, np.array([3, 200]))
    materials = Material.matte(np.array([RED, RED]))
    materials = materials._replace(**{k: np.array([v, v]) for k, v in material.items()})
    return geoms, camera, Look(materials, Material.matte(np.array(BLUE)), np.array(light, float))


def draw(*args, **options):
    return jax.device_get(_render(*scene(*args, **options)))


FLOOR = Shape.PLANE, (0, 0, 0), (0, 0, 0)


def test_a_plane_covers_the_pixels_under_it_with_x_right_and_y_up():
    image, labels = draw((Shape.PLANE, (0.25, 0.15, 0), (1, 0.5, 0)))
    # 5 by 3 pixels, centred 10 to the right of the centre and 5 above it.
    expected = np.zeros((HEIGHT, WIDTH), np.uint8)
    expected[14:17, 38:43] = 3
    np.testing.assert_array_equal(labels, expected, strict=True)
    np.testing.assert_array_equal(image, 255 * np.where(expected[:, :, None], RED, BLUE))


def test_a_window_moves_and_stretches_the_view():
    # At z = 0 it spans x from -1 to 2.05 and y from 0 to 8.2: a pixel is 0.05 wide and 0.2 high.
    camera = ABOVE._replace(window=np.array([-0.1, 0.205, 0, 0.82]))
    labels = draw((Shape.PLANE, (0.25, 0.2, 0), (1, 0.6, 0)), camera=camera)[1]
    expected = np.zeros((HEIGHT, WIDTH), np.uint8)
    expected[37:39, 35:45] = 3
    np.testing.assert_array_equal(labels, expected)


def test_the_nearer_geom_hides_the_further_in_either_order():
    near, far = (Shape.SPHERE, (0.2, 0, 0), (0, 0, 2)), (Shape.BOX, (1, 1, 1), (0, 0, 0))
    assert draw(near, far)[1][20, [0, 22, 30]].tolist() == [0, 200, 3]
    assert draw(far, near)[1][20, [0, 22, 30]].tolist() == [0, 3, 200]


@pytest.mark.parametrize("shape", Shape)
def test_geoms_behind_or_round_the_camera_are_not_drawn(shape):
    assert not draw((shape, (1, 1, 1), (0, 0, 13)), (shape, (2, 2, 2), (0, 0, 10.1)))[1].any()


@pytest.mark.parametrize("shape", Shape)
def test_a_ray_exactly_along_a_geoms_axis_hits_it(shape):
    assert draw((shape, (1, 1, 1), (0, 0, 0)))[1][CENTRE] == 3


def gauge(shape, size, points):
    """Under 1 inside the solid and over 1 outside, from its definition."""
    radial, z = np.hypot(points[..., 0], points[..., 1]), np.abs(points[..., 2])
    return {
        Shape.SPHERE: np.hypot(radial, z) / size[0],
        Shape.CAPSULE: np.hypot(radial, np.maximum(z - size[1], 0)) / size[0],
        Shape.ELLIPSOID: np.linalg.norm(points / size, axis=-1),
        Shape.CYLINDER: np.maximum(radial / size[0], z / size[1]),
        Shape.BOX: np.abs(points / size).max(axis=-1),
        Shape.DIAMOND: np.abs(points / size).sum(axis=-1),
    }[shape]


@pytest.mark.parametrize("shape", list(Shape)[1:])
def test_outline_depth_and_lighting_match_marching_along_each_ray(shape):
    rng = np.random.default_rng(shape)
    size, position = rng.uniform(0.6, 1.3, 3), rng.uniform(-0.3, 0.3, 3)
    rotation, light = Rotation.random(rng=rng).as_matrix(), np.array([0.6, 0, 0.8])
    image, labels = draw((shape, size, position), rotation=rotation, light=light)

    row, column = np.indices((HEIGHT, WIDTH))
    rays = (
        np.stack([(column - 30) / 100, (20 - row) / 100, -np.ones(row.shape)], axis=-1) @ rotation
    )
    eye, depths = (ABOVE.position - position) @ rotation, np.linspace(7.5, 12.5, 250)
    inside = gauge(shape, size, eye + depths[:, None, None, None] * rays) < 1
    hit = inside.any(axis=0)
    assert (labels[hit] == 3).all()
    assert (labels[~hit] == 3).sum() <= 0.03 * hit.sum()  # marching steps over thin edges

    rays = rays[hit] / np.linalg.norm(rays[hit], axis=1, keepdims=True)
    extents = shapes.extents(np.array([shape]), size[None])[0]
    points = eye + np.array(shapes.DISTANCE[shape](eye, tuple(rays.T), extents))[:, None] * rays
    np.testing.assert_allclose(gauge(shape, size, points), 1, atol=1e-4)
    slope = [
        gauge(shape, size, points + h) - gauge(shape, size, points - h) for h in 1e-6 * np.eye(3)
    ]
    facing = light @ rotation @ slope / np.linalg.norm(slope, axis=0)
    np.testing.assert_allclose(image[hit][:, 0], 255 * (0.4 + 0.6 * facing.clip(0)), atol=1)


def test_a_blend_is_linear_and_moves_with_its_geom():
    blend = {"texture": Texture.BLEND, "accent": BLUE, "repeat": (0.5, 0.0, 0.0)}
    image, _ = draw(FLOOR, **blend)
    # Half a repeat spans x = -0.5 to 0.5, so each pixel adds a tenth of the accent.
    np.testing.assert_allclose(image[20, 25:36, 2], 25.5 * np.arange(11), atol=1)
    moved, _ = draw((Shape.PLANE, (0, 0, 0), (0.3, 0, 0)), **blend)
    np.testing.assert_allclose(moved[:, 3:].astype(int), image[:, :-3], atol=1)


def test_noise_spreads_evenly_between_the_two_colours():
    image = draw(FLOOR, texture=Texture.NOISE, accent=BLUE)[0].astype(int)
    np.testing.assert_allclose(image.sum(axis=-1), 255, atol=1)
    assert np.percentile(image[..., 2], [10, 50, 90]) == pytest.approx([25, 128, 230], abs=10)
    assert abs(np.corrcoef(image[:, 1:, 2].ravel(), image[:, :-1, 2].ravel())[0, 1]) < 0.1


def test_reflectance_mixes_in_the_sky_and_shininess_narrows_the_highlight():
    assert draw(FLOOR, reflectance=0.2)[0][CENTRE].tolist() == [204, 0, 51]
    dull, shiny = (draw(FLOOR, specular=0.4, shininess=s)[0][..., 1] for s in (0.0, 1.0))
    assert dull[CENTRE] == shiny[CENTRE] == 102
    # At the left edge the mirrored ray has cosine c = 1/√1.09: 102c, and 102c / (128 - 127c).
    assert (dull[20, 0], shiny[20, 0]) == (98, 15)


@pytest.mark.parametrize("position", [(3.0, -4.0, 2.0), (1.0, 1.0, 9.0)])
def test_look_at_centres_the_target_with_a_level_camera(position):
    camera = look_at(np.array(position), np.ones(3))
    np.testing.assert_allclose(camera.rotation.T @ camera.rotation, np.eye(3), atol=1e-6)
    assert camera.rotation[2, 0] == 0 <= camera.rotation[2, 1]
    camera = Camera(*(np.asarray(x, float)[()] for x in camera[:3]))
    labels = draw((Shape.SPHERE, (0.3, 0, 0), (1, 1, 1)), camera=camera)[1]
    assert np.argwhere(labels).mean(axis=0) == pytest.approx(CENTRE)


def test_vmap_over_scenes_of_different_shapes_matches_drawing_each():
    turn = Rotation.from_rotvec([0.3, 0.7, 0.2]).as_matrix()
    scenes = [scene((shape, (1, 0.7, 0.5), (0, 0, 0)), rotation=turn) for shape in Shape]
    images, labels = jax.vmap(_render)(*jax.tree.map(lambda *x: np.stack(x), *scenes))
    each = [_render(*one) for one in scenes]
    np.testing.assert_array_equal(labels, [frame[1] for frame in each])
    np.testing.assert_allclose(np.asarray(images, int), [frame[0] for frame in each], atol=1)
