"""A user's MuJoCo scene as a task for APRiL."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.control import physics
from jaxrl_apdac.envs.control.drawing import Painter, Scene
from jaxrl_apdac.envs.control.physics import Data, Model, Spec
from jaxrl_apdac.envs.control.solids import Solid, closest, placed, solids
from jaxrl_apdac.envs.control.stock_look import StockScene
from jaxrl_apdac.envs.control.task import MAX_EXTRA_DISTRACTORS, DrawnTask, Task, View
from jaxrl_apdac.envs.custom import validation
from jaxrl_apdac.envs.custom.mujoco_camera import Framing, ModelCamera
from jaxrl_apdac.envs.custom.mujoco_model import (
    Colours,
    Objects,
    compute_all_fields,
    control_ranges,
    find_objects,
    go_home,
    load_model,
    model_numbers,
    read_state,
    warn_of_bad_home,
)
from jaxrl_apdac.envs.episodes import Clock, Frames, Rows, Snapshot, TwoFrames, World, episode_seed

type _Reset = Callable[[Data, np.random.Generator], None]

_STEP_SECONDS = 0.05
_START_NOISE = 0.01
_FRAMED_STARTS = 64
_IMAGE_SIZE = 64
_INSTABILITY_WARNINGS = slice(3, 6)
"""The warnings mjWARN_BADQPOS, BADQVEL and BADQACC, after which MuJoCo resets the simulation."""


def mujoco_task(
    xml: str | os.PathLike[str] | Model | Spec,
    reward: Callable[[Data], float],
    *,
    name: str,
    terminated: Callable[[Data], bool] | None = None,
    reset: Callable[[Data, np.random.Generator], None] | None = None,
    time_limit: int = 200,
    substeps: int | None = None,
    camera: str | None = None,
    two_frames: bool = False,
    distractors: Sequence[str] = (),
    recolour: Sequence[str] = (),
    value_range: tuple[float, float] = (-math.inf, math.inf),
) -> Task:
    """Make a task for APRiL from a MuJoCo model. Each episode has a random sky, floor and light.

    The three functions get a `mujoco.MjData`. They must not keep it or change its model.

    Args:
        xml: The model's path or text, or a `mujoco.MjModel` or `mujoco.MjSpec`.
        reward: Returns the reward after each step.
        name: The folder that runs are kept in.
        terminated: Says after each step whether the episode is over. By default it never is.
        reset: Changes the keyframe `home`, or else the model's default state, into an episode's
            start, with random numbers from the generator alone. By default each joint moves by
            up to 0.01.
        time_limit: Steps in an episode.
        substeps: MuJoCo's steps in each step of the agent. By default they add up to 0.05 s.
        camera: A camera's name. The default is the model's first, or a view of all that moves.
        two_frames: Show the previous frame beside the current one, so that speeds can be seen.
        distractors: The names of bodies that do not matter to the task.
        recolour: The names of geoms, or of bodies with all that they carry, that get a random
            material in each episode. The others keep their colours. "world" names them all.
        value_range: Bounds on the discounted return, to which the critics' targets are clipped.
    """
    name, value_range = validation.checked_name(name), validation.checked_value_range(value_range)
    time_limit = validation.checked_count("time_limit", time_limit)
    model = load_model(xml)
    import mujoco

    if not model.nu or not model.nv:
        raise InputError(
            "the model needs a joint and an actuator for the agent to drive, such as "
            '<actuator><motor joint="NAME" ctrlrange="-1 1"/></actuator>'
        )
    if substeps is None:
        substeps = max(1, round(_STEP_SECONDS / model.opt.timestep))
    data, start = mujoco.MjData(model), partial(_start, reset or _perturb_joints)
    objects = find_objects(
        model, data, [distractors] if isinstance(distractors, str) else distractors
    )
    if reset is None:
        warn_of_bad_home(data)
    starts = (start(data, seed) for seed in range(_FRAMED_STARTS))
    use_model_camera = model.ncam or camera is not None
    scene = _Scene(
        model,
        objects,
        solids(model, objects.geoms, closest),
        Colours.of(model, objects, [recolour] if isinstance(recolour, str) else recolour),
        ModelCamera.of(model, camera) if use_model_camera else Framing.of(model, objects, starts),
        validation.checked_count("substeps", substeps),
        start,
        lambda data: validation.checked_outcome(
            reward(data), terminated(data) if terminated else False
        ),
    )
    scene.try_out()

    def world(size: int, view: View, threads: int) -> World:
        one_frame = _SceneWorld(scene, size, view, threads)
        return TwoFrames(one_frame, size, view.image_size) if two_frames else one_frame

    frames = 2 if two_frames else 1
    return DrawnTask(
        name=name,
        object_matrix=objects.matrix,
        task_objects=len(objects.matrix) - objects.distractors,
        num_actions=model.nu,
        time_limit=time_limit,
        image_size=_IMAGE_SIZE,
        channels=3 * frames,
        frames=frames,
        value_range=value_range,
        has_distractors=len(objects.matrix) + MAX_EXTRA_DISTRACTORS <= validation.MAX_OBJECTS,
        has_backdrop=True,
        world=world,
        made_from=(
            *(model_numbers(model), reward, terminated, reset, time_limit, substeps, camera),
            *(distractors, recolour, value_range),
        ),
    )


def _perturb_joints(data: Data, rng: np.random.Generator) -> None:
    import mujoco

    mujoco.mj_integratePos(data.model, data.qpos, rng.uniform(-1, 1, data.model.nv), _START_NOISE)


def _start(reset: _Reset, data: Data, seed: int) -> Data:
    import mujoco

    go_home(data)
    compute_all_fields(data)
    reset(data, np.random.default_rng(seed))
    if not np.isfinite(read_state(data.model, data)).all():
        raise InputError("reset must leave finite positions and speeds")
    mujoco.mj_forward(data.model, data)
    return data


@dataclass(frozen=True, eq=False)
class _Scene:
    model: Model
    objects: Objects
    solids: Solid
    colours: Colours
    camera: ModelCamera | Framing
    substeps: int
    start: Callable[[Data, int], Data]
    outcome: Callable[[Data], tuple[float, list[bool]]]

    def build(self, clock: Clock, position: Array, rotation: Array, view: View) -> Scene:
        """Return the scene to draw. The poses are those of the geoms, followed by the camera's."""
        ids, labels = self.objects.geoms, self.objects.labels
        camera, look = self.camera.camera_and_look(
            clock.keys()[1], len(ids), position[-1], rotation[-1]
        )
        geoms = placed(self.solids, position[ids], rotation[ids], labels)
        return geoms, camera, self.colours.put_back(look)

    def try_out(self) -> None:
        """Take one step, so that most faults show before a run writes anything."""
        world = _SceneWorld(self, 1, View(_IMAGE_SIZE, None, 0), 1)
        world.begin(np.ones(1, bool), Clock.start([0]))
        world.advance(np.ones(1, bool), np.zeros((1, self.model.nu), np.float32))


class _SceneWorld:
    """A `World` that steps its simulations in a batch, then loads each into one `MjData`.

    The user's functions therefore see every field, computed only from the state that is saved.
    """

    def __init__(self, scene: _Scene, size: int, view: View, threads: int) -> None:
        import mujoco
        from mujoco.batch import Batch

        self._scene, model = scene, scene.model
        painter = Painter(scene.build, view, len(scene.objects.matrix))
        self._painter = painter.with_stock(StockScene(lambda: model))
        try:
            self._batch = Batch(model, size, min(threads, size))
        except ValueError as error:
            raise InputError(f"MuJoCo cannot step this model in a batch: {error}") from error
        self._data = mujoco.MjData(model)
        self._state = np.zeros((size, scene.objects.matrix.shape[1]), np.float32)
        self._position = np.zeros((size, model.ngeom + 1, 3), np.float32)
        self._rotation = np.zeros((size, model.ngeom + 1, 9), np.float32)
        self._low, self._high = control_ranges(model).T

    def begin(self, rows: Rows, clock: Clock) -> None:
        import mujoco

        whole = mujoco.mjtState.mjSTATE_INTEGRATION
        for row in np.flatnonzero(rows).tolist():
            self._scene.start(self._data, episode_seed(clock.stream[row], clock.episode[row]))
            mujoco.mj_getState(self._scene.model, self._data, self._batch.state[row], whole)
            self._refresh(row)

    def advance(self, rows: Rows, actions: NDArray[np.float32]) -> tuple[NDArray[Any], Rows]:
        self._batch.ctrl[rows] = validation.stretch(actions, self._low, self._high)[rows]
        self._batch.step(np.flatnonzero(rows), self._scene.substeps)
        if self._batch.warning[:, _INSTABILITY_WARNINGS, 1].any():
            raise InputError(
                "the simulation became unstable; give the model a shorter timestep, more "
                "damping or weaker actuators"
            )
        reward, terminated = np.zeros(len(rows)), np.zeros(len(rows), bool)
        for row in np.flatnonzero(rows).tolist():
            reward[row], (terminated[row],) = self._scene.outcome(self._refresh(row))
        return reward, terminated

    def state(self) -> NDArray[np.float32]:
        return self._state.copy()

    def draw(self, rows: Rows, clock: Clock) -> Frames:
        return self._painter.draw(rows, clock, self._position, self._rotation, self._batch)

    def save(self) -> Snapshot:
        return physics.save_batch(self._batch)

    def load(self, snapshot: Snapshot) -> None:
        physics.load_batch(self._batch, snapshot)
        for row in range(len(self._state)):
            self._refresh(row)

    def _refresh(self, row: int) -> Data:
        """Load one simulation into the shared `MjData`, and record its state and poses."""
        model, data = self._scene.model, self._batch.get_data(row, self._data)
        compute_all_fields(data)
        self._state[row] = read_state(model, data)
        self._position[row, :-1], self._rotation[row, :-1] = data.geom_xpos, data.geom_xmat
        self._position[row, -1], self._rotation[row, -1] = self._scene.camera.pose(data)
        return data
