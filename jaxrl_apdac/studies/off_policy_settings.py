"""The settings that APRiL has on control tasks and on Atari alike."""

import math
import re
from dataclasses import dataclass, fields

from jaxrl_apdac.checks import check_range, flag
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.networks.control import Layer
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.study import flag_values
from jaxrl_apdac.training.replay_trainer import Cadence


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings:
    env: str
    """navworld, jaco, walker, or an Atari game such as pong."""
    algo: str = "april"
    """april, its ablations no-sup, no-share and no-back, or baseline (the pixel agent alone). On a
    control task also state (the state agent alone), and on Atari attention-only."""
    preset: str = "full"
    """full (the paper's sizes with our fixes) or small (for a CPU). On a control task also
    as-written, and on Atari fast (small attention at full batch)."""
    num_envs: int | None = None
    """Environments per seed. With two agents, each explores in half of them."""
    rollout_steps: int | None = None
    """Steps of each environment per iteration."""
    updates: int | None = None
    """Gradient steps per iteration."""
    warmup_steps: int | None = None
    """Steps before the first update. Play is random to the end of that iteration."""
    replay_size: int | None = None
    """Observations that each seed's replay holds."""
    batch_size: int | None = None
    """Transitions per update."""
    gamma: float | None = None
    """Discount of returns."""
    polyak: float | None = None
    """Share of the target networks kept at each update."""
    adam_b1: float | None = None
    """Decay of Adam's first moment."""
    adam_b2: float | None = None
    """Decay of Adam's second moment."""
    adam_eps: float | None = None
    """Added outside the root in Adam's denominator."""
    attention_layers: str | None = None
    """The pixel attention's convolutions as CHANNELSxKERNEL[/STRIDE], such as 16x4/2,16x3."""
    local_norm: bool | None = None
    """Take the pixel attention's layer norms over each pixel's channels, not the whole map."""
    attention_learning_rate: float | None = None
    """Adam's step size for the pixel attention."""
    attention_value_coef: float | None = None
    """Weight of the actor's or Q-network's loss in the pixel attention's (nu)."""

    def __post_init__(self) -> None:
        check_range(self, "num_envs rollout_steps updates replay_size batch_size", 1)
        check_range(self, "warmup_steps", 0, 2**31 - 1)
        check_range(self, "gamma polyak", 0, 1)
        check_range(self, "adam_b1 adam_b2", 0, 0.999999)
        check_range(self, "adam_eps", 0, above=True)
        weights = [f.name for f in fields(self) if f.name.endswith(("_coef", "learning_rate"))]
        check_range(self, " ".join(weights), 0)

    def record(self) -> Record:
        return flag_values(self)

    def cadence(self, *, interleaved: bool = False) -> Cadence:
        names = ("rollout_steps", "updates", "batch_size", "warmup_steps")
        return Cadence(**{name: getattr(self, name) for name in names}, interleaved=interleaved)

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

    def feature_maps(self, side: int, channels: int) -> tuple[int, int]:
        """About how many values the convolutions give for one image, and from how many products."""
        values = products = 0
        for name in [name for name in self.record() if name.endswith("_layers")]:
            width, before = side, channels
            for layer in self.layers(name):
                width = math.ceil(width / layer.stride)
                values += width**2 * layer.channels
                products += width**2 * layer.channels * layer.size**2 * before
                before = layer.channels
        return values, products

    def _departures(self, paper: Record) -> Record:
        return {
            name: {"value": value, "paper": paper[name]}
            for name, value in self.record().items()
            if value != paper.get(name, value)
        }

    def _check_sizes(self, *, two_agents: bool, stack: int = 2) -> None:
        values = self.record()
        for name in values:
            if name.endswith(("_hidden", "_layers")):
                (self.widths if name.endswith("_hidden") else self.layers)(name)
        if two_agents and values["num_envs"] % 2:
            raise InputError(
                f"--num-envs must be even, as two agents share them; got {self.num_envs}"
            )
        # A time limit can take a second row, and a stack of frames reaches rows back.
        if values["replay_size"] < (
            least := values["num_envs"] * (values["rollout_steps"] + 1 + stack)
        ):
            raise InputError(
                f"--replay-size must be at least {least:,} to hold an iteration of --num-envs "
                f"{self.num_envs} and --rollout-steps {self.rollout_steps}, got {self.replay_size}"
            )

    def _check_fit(self, name: str, side: int, image: str) -> None:
        for layer in self.layers(name):
            if (side := (side - layer.size) // layer.stride + 1) < 1:
                raise InputError(
                    f"{image} is too small for {flag(name)} {getattr(self, name)}, "
                    "which are unpadded"
                )
