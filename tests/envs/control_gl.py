"""Compare the ray-caster's labels with MuJoCo's OpenGL renderer, which runs as a subprocess."""

import os
import subprocess
import sys
from pathlib import Path

import mujoco
import numpy as np

_NO_GL = 77


def both_labels(robot, folder, *, image_size, count, rounds):
    """Our labels and MuJoCo's geom ids (-1 for the sky) under random play; None without OpenGL."""
    import jax

    from jaxrl_apdac.envs.control.physics import RobotWorld
    from jaxrl_apdac.envs.control.task import View
    from jaxrl_apdac.envs.episodes import Clock

    view, everyone = View(image_size, None, 0), np.ones(count, bool)
    world, model = RobotWorld(robot, count, view, 1), robot.model()
    aim = jax.jit(jax.vmap(lambda *args: robot.scene(*args, view)[1]))
    rng, frames = np.random.default_rng(0), []
    for episode in range(rounds):
        clock = Clock(np.arange(count, dtype=np.int32), *np.full((2, count), episode, np.int32))
        world.begin(everyone, clock)
        for _ in range(10):
            world.advance(everyone, rng.uniform(-1, 1, (count, model.nu)))
        batch = world._batch
        rotations = batch.geom_xmat.reshape(count, -1, 3, 3)
        camera = jax.device_get(aim(clock, batch.geom_xpos, rotations))
        frames.append((world.draw(everyone, clock)[1], batch.qpos.copy(), *camera[:3]))
    ours, qpos, position, rotation, fovy = map(np.concatenate, zip(*frames, strict=True))
    np.savez(folder / "poses.npz", qpos=qpos, position=position, rotation=rotation, fovy=fovy)
    mujoco.mj_saveModel(model, str(folder / "model.mjb"))
    command = [sys.executable, __file__, str(folder), str(image_size)]
    done = subprocess.run(command, env={"MUJOCO_GL": "osmesa"} | dict(os.environ), check=False)
    if done.returncode == _NO_GL:
        return None
    done.check_returncode()
    return ours, np.load(folder / "geoms.npy")


def _draw(folder, image_size):
    from OpenGL.error import NullFunctionError  # which a missing OSMesa can also raise

    model = mujoco.MjModel.from_binary_path(str(folder / "model.mjb"))
    model.vis.quality.offsamples = 0  # multisampling would blend ids
    model.vis.quality.numslices = model.vis.quality.numstacks = 96
    data, poses, frames = mujoco.MjData(model), np.load(folder / "poses.npz"), []
    model.vis.global_.fovy = poses["fovy"][0]
    try:
        renderer = mujoco.Renderer(model, image_size, image_size)
    except (ImportError, AttributeError, NullFunctionError, mujoco.FatalError):
        sys.exit(_NO_GL)
    with renderer:
        renderer.enable_segmentation_rendering()
        for qpos, position, axes in zip(
            *map(poses.get, ("qpos", "position", "rotation")), strict=True
        ):
            data.qpos = qpos
            mujoco.mj_forward(model, data)
            renderer.update_scene(data)
            for eye in renderer.scene.camera:
                eye.pos, eye.forward, eye.up = position, -axes[:, 2], axes[:, 1]
            frames.append(renderer.render()[:, :, 0])
    np.save(folder / "geoms.npy", frames)


def walker_agreement(folder, count, rounds):
    """Of the pixels that either renderer gives to the body, the share with the same label."""
    from jaxrl_apdac.envs.control.walker import ROBOT

    if (both := both_labels(ROBOT, folder, image_size=40, count=count, rounds=rounds)) is None:
        return None
    ours, theirs = both[0], np.maximum(both[1], 0)  # geom 0 is the floor, and geom i is label i
    return np.mean((ours == theirs)[(ours > 0) | (theirs > 0)])


def jaco_overlap(folder, count, rounds):
    """Intersection over union of the capsules' outline and the meshes'."""
    from jaxrl_apdac.envs.control.jaco import ROBOT

    if (both := both_labels(ROBOT, folder, image_size=100, count=count, rounds=rounds)) is None:
        return None
    ours, theirs = (both[0] >= 1) & (both[0] <= 6), both[1] >= 0
    return (ours & theirs).sum() / (ours | theirs).sum()


if __name__ == "__main__":
    _draw(Path(sys.argv[1]), int(sys.argv[2]))
