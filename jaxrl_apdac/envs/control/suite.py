"""dm_control's tasks, simulated in batches and drawn by the ray-caster."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrl_apdac.envs.control import physics
from jaxrl_apdac.envs.control import suite_rules as rules
from jaxrl_apdac.envs.control.drawing import Painter, Scene, Sector, random_look
from jaxrl_apdac.envs.control.physics import Batch, Data, Model, Spec, ownership
from jaxrl_apdac.envs.control.stock_look import StockScene
from jaxrl_apdac.envs.control.suite_rules import Rewards, forward_speed
from jaxrl_apdac.envs.control.task import DrawnTask, View
from jaxrl_apdac.envs.episodes import Clock, Frames, Rows, Snapshot, TwoFrames, World, episode_seed
from jaxrl_apdac.raycast.scene import Geoms, Shape

type Start = Callable[[Data, np.random.RandomState], None]
type Reward = Callable[[Batch, Model], Rewards]

_STEPS_PER_LOOK = 50
_GREATEST_LAG = 0.5
"""How far the camera may fall behind a runner, in metres."""
_EPISODE_STEPS = 1000
"""The length of every task's episode, in dm_control's steps."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Domain:
    """One of dm_control's models, which several tasks may share, and how it is filmed."""

    name: str
    state_sizes: tuple[int, ...]
    """How many of the state's values belong to each body that moves."""
    num_actions: int
    substeps: int
    """MuJoCo's steps in one of dm_control's."""
    action_repeat: int
    """dm_control's steps in one of the agent's."""
    camera: Sector
    focus: tuple[float, float, float]
    """The point that the camera faces."""
    follows: float = 0.0
    """The share of the robot's travel along x by which the camera moves."""
    camera_lag: float = 0.0
    """How many seconds of a runner's speed the camera stays behind it.

    The robot's place in the image then shows its speed, even on a plain floor or behind a mask.
    """
    least_radius: float = 0.0
    """Thinner capsules are drawn this thick, so that they do not fall between the pixels."""
    edit: Callable[[Spec], None] = lambda spec: None

    @cached_property
    def model(self) -> Model:
        return self.compile(materials=False)

    def compile(self, *, materials: bool = True) -> Model:
        spec = physics.load_spec(f"suite/{self.name}.xml")
        if not materials:
            physics.remove_materials(spec)
        self.edit(spec)
        with warnings.catch_warnings():
            # dm_control's cheetah uses a deprecated attribute, which a user can do nothing about.
            warnings.filterwarnings("ignore", ".*settotalmass")
            return spec.compile()

    def scene(self, clock: Clock, position: Array, rotation: Array, view: View) -> Scene:
        """The positions are those of the geoms, followed by the camera's focus."""
        model, size = self.model, self.model.geom_size.copy()
        is_capsule = model.geom_type == Shape.CAPSULE
        size[is_capsule, 0] = size[is_capsule, 0].clip(min=self.least_radius)
        if self.follows == 1:
            size[0, 0] = 0  # An endless floor does not reveal how far the robot has come.
        # A body without joints takes the label of the one before it, which is its parent here.
        labels = np.cumsum((model.body_jntnum > 0) | (model.body_mocapid >= 0))[model.geom_bodyid]
        geoms = Geoms(model.geom_type, size, position[:-1], rotation, labels)
        key = clock.keys()[1]
        camera, first_look = random_look(key, model.ngeom, self.camera, position[-1])
        look_key = jax.random.fold_in(key, clock.step // _STEPS_PER_LOOK)
        _, look = random_look(look_key, model.ngeom, self.camera, position[-1])
        return geoms, camera, look._replace(light=first_look.light)


class SuiteWorld:
    """A `World` that repeats each action, and adds up the rewards."""

    def __init__(
        self, domain: Domain, start: Start, reward: Reward, size: int, view: View, threads: int
    ) -> None:
        self._domain, self._model, self._start, self._reward = domain, domain.model, start, reward
        import mujoco

        self._batch = physics.new_batch(self._model, size, threads, "subtree_com")
        self._data = mujoco.MjData(self._model)
        painter = Painter(domain.scene, view, objects=len(domain.state_sizes))
        self._painter = painter.with_stock(StockScene(domain.compile))

    def begin(self, rows: Rows, clock: Clock) -> None:
        import mujoco

        model, data, whole = self._model, self._data, mujoco.mjtState.mjSTATE_INTEGRATION
        for row in np.flatnonzero(rows).tolist():
            mujoco.mj_resetData(model, data)
            mujoco.mj_forward(model, data)
            seed = episode_seed(clock.stream[row], clock.episode[row])
            self._start(data, np.random.RandomState(seed))
            mujoco.mj_getState(model, data, self._batch.state[row], whole)
        self._batch.forward(np.flatnonzero(rows), stage=physics.POSES_AND_SPEEDS)

    def advance(self, rows: Rows, actions: NDArray[np.float32]) -> tuple[NDArray[Any], Rows]:
        self._batch.ctrl[rows] = actions[rows]
        ids, reward = np.flatnonzero(rows), np.zeros(len(rows))
        for _ in range(self._domain.action_repeat):
            self._batch.step(ids, self._domain.substeps, stage=physics.POSES_AND_SPEEDS)
            reward += self._reward(self._batch, self._model)
        return reward, np.zeros(len(rows), bool)

    def state(self) -> NDArray[np.float32]:
        import mujoco

        batch, parts = self._batch, []
        for joint in map(self._model.joint, range(self._model.njnt)):
            position, speed = batch.qpos[:, joint.qposadr], batch.qvel[:, joint.dofadr]
            if joint.type == mujoco.mjtJoint.mjJNT_HINGE:
                parts.append(physics.hinge_state(position, speed))
            else:  # How far a runner has come does not matter, and grows without a bound.
                parts += [speed] if joint.name == "rootx" else [position, speed]
        if self._model.nmocap:
            parts.append(batch.mocap_pos[:, 0, :2])
        return np.hstack(parts, dtype=np.float32)

    def draw(self, rows: Rows, clock: Clock) -> Frames:
        batch, domain = self._batch, self._domain
        focus = np.tile(domain.focus, (len(rows), 1, 1)).astype(float)
        focus[:, 0, 0] += domain.follows * batch.subtree_com[:, 1, 0]
        if domain.camera_lag:
            behind = domain.camera_lag * forward_speed(batch)
            focus[:, 0, 0] -= behind.clip(-_GREATEST_LAG, _GREATEST_LAG)
        position = np.concatenate([batch.geom_xpos, focus], axis=1)
        return self._painter.draw(rows, clock, position, batch.geom_xmat, batch)

    def save(self) -> Snapshot:
        return physics.save_batch(self._batch)

    def load(self, snapshot: Snapshot) -> None:
        physics.load_batch(self._batch, snapshot)
        self._batch.forward(stage=physics.POSES_AND_SPEEDS)


@dataclass(frozen=True, kw_only=True, eq=False)
class SuiteTask(DrawnTask):
    action_repeat: int


def _from_the_side(nearest: float) -> Sector:
    return Sector(distance=(nearest, 1.1 * nearest), elevation=(5, 25), azimuth=(-105, -75))


# The action repeats are those of PlaNet (Hafner et al. 2019), which most later work keeps.
_CARTPOLE = Domain(
    name="cartpole",
    state_sizes=(2, 3),
    num_actions=1,
    substeps=1,
    action_repeat=8,
    camera=_from_the_side(2.8),
    focus=(0, 0, 1),
    follows=0.5,
    least_radius=0.06,
)
_WALKER = Domain(
    name="walker",
    state_sizes=(6, 3, 3, 3, 3, 3, 3),
    num_actions=6,
    substeps=10,
    action_repeat=2,
    camera=_from_the_side(2.7),
    focus=(0, 0, 0.8),
    follows=1.0,
    camera_lag=0.2,
)
_CHEETAH = Domain(
    name="cheetah",
    state_sizes=(6, 3, 3, 3, 3, 3, 3),
    num_actions=6,
    substeps=1,
    action_repeat=4,
    camera=_from_the_side(3.1),
    focus=(0, 0, 0.6),
    follows=1.0,
    camera_lag=0.05,
)
_FINGER = Domain(
    name="finger",
    state_sizes=(3, 3, 3),
    num_actions=2,
    substeps=2,
    action_repeat=2,
    camera=_from_the_side(1.1),
    focus=(-0.05, 0, 0.4),
    edit=rules.loosen_spinner,
)
_BALL_IN_CUP = Domain(
    name="ball_in_cup",
    state_sizes=(4, 4),
    num_actions=2,
    substeps=10,
    action_repeat=4,
    camera=_from_the_side(1.3),
    focus=(0, 0, 0.45),
    least_radius=0.016,
)
_REACHER = Domain(
    name="reacher",
    state_sizes=(3, 3, 2),
    num_actions=2,
    substeps=1,
    action_repeat=4,
    camera=Sector(distance=(0.7, 0.77), elevation=(70, 85), azimuth=(-105, -75)),
    focus=(0, 0, 0),
    edit=rules.free_target,
)


def _task(domain: Domain, name: str, start: Start, reward: Reward) -> SuiteTask:
    def world(size: int, view: View, threads: int) -> World:
        one_frame = SuiteWorld(domain, start, reward, size, view, threads)
        return TwoFrames(one_frame, size, view.image_size)

    return SuiteTask(
        name=f"{domain.name}-{name}",
        object_matrix=ownership(list(domain.state_sizes)),
        task_objects=len(domain.state_sizes),
        num_actions=domain.num_actions,
        time_limit=_EPISODE_STEPS // domain.action_repeat,
        image_size=64,
        channels=6,
        frames=2,
        value_range=(0.0, math.inf),
        has_distractors=True,
        has_backdrop=True,
        world=world,
        action_repeat=domain.action_repeat,
    )


SUITE = {
    task.name: task
    for task in (
        _task(_CARTPOLE, "balance", rules.start_upright, rules.balancing),
        _task(_CARTPOLE, "swingup", rules.start_hanging, rules.balancing),
        _task(_WALKER, "walk", rules.start_anyhow, rules.walking),
        _task(_WALKER, "stand", rules.start_anyhow, rules.standing),
        _task(_CHEETAH, "run", rules.start_settled, rules.running),
        _task(_FINGER, "spin", rules.start_clear_of_spinner, rules.spinning),
        _task(_BALL_IN_CUP, "catch", rules.start_ball_clear_of_cup, rules.catching),
        _task(_REACHER, "easy", rules.start_with_target, rules.reaching),
    )
}
