"""The settings of an APRiL run, and its presets."""

import re
from dataclasses import asdict, dataclass, fields, replace
from typing import Self

from jaxrl_apdac.checks import check_range, choose, flag
from jaxrl_apdac.envs.control import TASKS, Task
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.networks.control import Layer
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.april_presets import ALGORITHMS, PRESETS, default_steps, defaults


@dataclass(frozen=True, kw_only=True)
class AprilSettings:
    """These decide what is learned, so a run resumes only with the same ones.

    None takes the preset's value; --dry-run prints them all.
    """

    env: str
    """navworld, jaco or walker."""
    algo: str = "april"
    """april, its ablations no-sup, no-share and no-back, baseline (asymmetric DDPG), or state
    (the state agent alone)."""
    preset: str = "full"
    """full (the paper's sizes with our fixes), as-written, or small (for a CPU)."""
    num_envs: int | None = None
    """Environments per seed. With two agents, each explores in half of them."""
    rollout_steps: int | None = None
    """Steps of each environment per iteration."""
    updates: int | None = None
    """Gradient steps per iteration."""
    warmup_steps: int | None = None
    """Random steps before the first update, rounded up to whole iterations."""
    replay_size: int | None = None
    """Observations that each seed's replay holds."""
    batch_size: int | None = None
    """Transitions per update."""
    gamma: float | None = None
    """Discount of returns."""
    polyak: float | None = None
    """Share of the target networks kept at each update."""
    clip_values: bool | None = None
    """Clip the bootstrap to the returns that the task can give."""
    adam_b1: float | None = None
    """Decay of Adam's first moment."""
    adam_b2: float | None = None
    """Decay of Adam's second moment."""
    adam_eps: float | None = None
    """Added outside the root in Adam's denominator."""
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
    attention_layers: str | None = None
    """The pixel attention's convolutions, written like --actor-layers."""
    local_norm: bool | None = None
    """Take the pixel attention's layer norms over each pixel's channels, not the whole map."""
    attention_learning_rate: float | None = None
    """Adam's step size for the pixel attention."""
    attention_value_coef: float | None = None
    """Weight of the actor's loss in the pixel attention's (nu)."""
    rescale_target: bool | None = None
    """Divide the objects' weights in the attention target by the largest."""

    def __post_init__(self) -> None:
        check_range(self, "num_envs rollout_steps updates replay_size batch_size image_size", 1)
        check_range(self, "warmup_steps entropy_delay random_shift", 0, 2**31 - 1)
        check_range(self, "gamma polyak", 0, 1)
        check_range(self, "adam_b1 adam_b2", 0, 0.999999)
        check_range(self, "adam_eps", 0, above=True)
        check_range(self, "object_radius", 0, 1, above=True)
        check_range(self, "noise_rate", 1)
        weights = [f.name for f in fields(self) if f.name.endswith(("_coef", "_learning_rate"))]
        check_range(self, " ".join([*weights, "noise_start", "noise_target"]), 0)

    @property
    def task(self) -> Task:
        return TASKS[self.env]

    def resolve(self) -> Self:
        """With names spelled one way, and a value for every setting that the variant has."""
        env, algo = choose("task", self.env, TASKS), choose("algorithm", self.algo, ALGORITHMS)
        names: Record = {"env": env, "algo": algo, "preset": choose("preset", self.preset, PRESETS)}
        values, given = defaults(**names) | names, self.record() | names
        for name in given.keys() - values.keys():
            cause = f"--env {env}" if name == "object_radius" and algo != "state" else None
            raise InputError(f"{flag(name)} does not apply to {cause or f'--algo {algo}'}")
        resolved = replace(self, **(values | given))
        resolved._check_sizes()
        return resolved

    def record(self) -> Record:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def run_name(self) -> str:
        parts = [self.algo, self.preset, *["shift"] * bool(self.random_shift)]
        return "-".join(part for part in parts if part != "full")

    def default_steps(self) -> int:
        return default_steps(self.env, self.preset)

    def departures(self) -> Record:
        paper = defaults(self.env, self.algo, "as-written")
        return {
            name: {"value": value, "paper": paper[name]}
            for name, value in self.record().items()
            if value != paper.get(name, value)
        }

    def widths(self, name: str) -> list[int]:
        text = getattr(self, name)
        if not re.fullmatch(r"[1-9]\d*(,[1-9]\d*)*", text):
            raise InputError(f"{flag(name)} must be widths such as 256 or 64,64, got {text!r}")
        return [int(width) for width in text.split(",")]

    def layers(self, name: str) -> list[Layer]:
        text = getattr(self, name)
        found = [re.fullmatch(r"([1-9]\d*)x([1-9]\d*)(?:/([1-9]\d*))?", x) for x in text.split(",")]
        if not all(found):
            raise InputError(
                f"{flag(name)} must list CHANNELSxKERNEL[/STRIDE], such as 16x4/2,16x3, "
                f"got {text!r}"
            )
        return [Layer(*map(int, match.groups("1"))) for match in found if match]

    def _check_sizes(self) -> None:
        values = self.record()
        for name in values:
            if name.endswith(("_hidden", "_layers")):
                (self.widths if name.endswith("_hidden") else self.layers)(name)
        if "state_hidden" in values and "actor_layers" in values and values["num_envs"] % 2:
            raise InputError(
                f"--num-envs must be even, as two agents share them; got {self.num_envs}"
            )
        # A time limit can take a second row, and a stack of frames reaches one row back.
        if values["replay_size"] < (least := values["num_envs"] * (values["rollout_steps"] + 3)):
            raise InputError(
                f"--replay-size must be at least {least:,} to hold an iteration of --num-envs "
                f"{self.num_envs} and --rollout-steps {self.rollout_steps}, got {self.replay_size}"
            )
        if (side := self.image_size) is None:
            return
        if values["random_shift"] >= side:
            raise InputError(f"--random-shift must be below --image-size {side}")
        for layer in self.layers("actor_layers"):
            if (side := (side - layer.size) // layer.stride + 1) < 1:
                raise InputError(
                    f"--image-size {self.image_size} is too small for --actor-layers "
                    f"{self.actor_layers}, which are unpadded"
                )
