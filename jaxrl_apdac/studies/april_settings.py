"""The settings of an APRiL run on a control task."""

from dataclasses import dataclass, field, replace
from typing import Self

from jaxrl_apdac.checks import check_range, choose, flag
from jaxrl_apdac.envs.control.tasks import TASKS, Task
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.april_presets import ALGORITHMS, PRESETS, default_steps, defaults
from jaxrl_apdac.studies.off_policy_settings import OffPolicySettings
from jaxrl_apdac.studies.study import NOT_A_FLAG


@dataclass(frozen=True, kw_only=True)
class AprilSettings(OffPolicySettings):
    """Those of a control task."""

    clip_values: bool | None = None
    """Clip the bootstrap to the returns that the task can give."""
    noise_start: float | None = None
    """The first deviation of the noise on an actor's weights."""
    noise_target: float | None = None
    """The root-mean-square change in the actions that this noise aims for."""
    noise_rate: float | None = None
    """The factor by which the deviation adapts each iteration."""
    critic_hidden: str | None = None
    """Widths of each critic's hidden layers, such as 64,64."""
    critic_learning_rate: float | None = None
    """Adam's step size for the critics."""
    state_hidden: str | None = None
    """Widths of the hidden layers of the state agent's attention and of its actor."""
    state_learning_rate: float | None = None
    """Adam's step size for both."""
    state_saturation_coef: float | None = None
    """Weight of the cost on the state actor's squared output before tanh."""
    scale_attention: bool | None = None
    """Multiply the state's softmax attention by the state's size."""
    entropy_coef: float | None = None
    """Weight of the entropy loss on the state's attention (beta)."""
    entropy_delay: int | None = None
    """Updates before that loss applies."""
    image_size: int | None = None
    """Height and width in pixels."""
    object_radius: float | None = None
    """navworld: circumradius of the objects."""
    centre_images: bool | None = None
    """Subtract each image's median colour."""
    random_shift: int | None = None
    """Shift replayed images by up to this many pixels; 0 turns it off."""
    actor_layers: str | None = None
    """The pixel actor's convolutions as CHANNELSxKERNEL[/STRIDE], such as 16x4/2,16x3."""
    actor_hidden: str | None = None
    """Widths of the dense layers after them."""
    actor_learning_rate: float | None = None
    """Adam's step size for the pixel actor."""
    saturation_coef: float | None = None
    """Weight of the cost on the pixel actor's squared output before tanh (lambda)."""
    rescale_target: bool | None = None
    """Divide the objects' weights in the attention target by the largest."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "image_size", 1)
        check_range(self, "entropy_delay random_shift", 0, 2**31 - 1)
        check_range(self, "object_radius", 0, 1, above=True)
        check_range(self, "noise_rate", 1)
        check_range(self, "noise_start noise_target", 0)

    @property
    def task(self) -> Task:
        return TASKS[choose("task", self.env, TASKS)]

    def resolve(self) -> Self:
        """With names spelled one way, and a value for every setting that the variant has."""
        env, algo = self.task.name, choose("algorithm", self.algo, ALGORITHMS)
        names: Record = {"env": env, "algo": algo, "preset": choose("preset", self.preset, PRESETS)}
        values, given = defaults(self.task, algo, names["preset"]) | names, self.record() | names
        for name in given.keys() - values.keys():
            cause = f"--env {env}" if name == "object_radius" and algo != "state" else None
            raise InputError(f"{flag(name)} does not apply to {cause or f'--algo {algo}'}")
        resolved = replace(self, **(values | given))
        resolved._check_control_sizes()
        return resolved

    def run_name(self) -> str:
        parts = [self.algo, self.preset, *["shift"] * bool(self.random_shift)]
        return "-".join(part for part in parts if part != "full")

    def default_steps(self) -> int:
        return default_steps(self.env, self.preset)

    def departures(self) -> Record:
        return self._departures(defaults(self.task, self.algo, "as-written"))

    def _check_control_sizes(self) -> None:
        values = self.record()
        self._check_sizes(two_agents="state_hidden" in values and "actor_layers" in values)
        if (side := self.image_size) is None:
            return
        self.task.spec(side)  # some tasks draw at one size only
        if values["random_shift"] >= side:
            raise InputError(f"--random-shift must be below --image-size {side}")
        self._check_fit("actor_layers", side, f"--image-size {side}")


@dataclass(frozen=True, kw_only=True)
class OwnTaskSettings(AprilSettings):
    """Those of a task from the user's program."""

    own_task: Task = field(metadata=NOT_A_FLAG)

    @property
    def task(self) -> Task:
        return self.own_task

    def departures(self) -> Record:
        """The paper has no image size for it."""
        return {name: own for name, own in super().departures().items() if name != "image_size"}
