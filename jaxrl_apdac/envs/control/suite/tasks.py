"""dm_control's tasks by name. Importing this loads no MuJoCo."""

import math
from dataclasses import dataclass

from jaxrl_apdac.envs.control.appearance import Sector
from jaxrl_apdac.envs.control.physics import ownership
from jaxrl_apdac.envs.control.suite import rules
from jaxrl_apdac.envs.control.suite.world import Domain, Reward, Start, SuiteWorld
from jaxrl_apdac.envs.control.task import DrawnTask, View
from jaxrl_apdac.envs.control.two_frames import TwoFrames
from jaxrl_apdac.envs.episodes import World

_EPISODE_STEPS = 1000
"""The length of every task's episode, in dm_control's steps."""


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
