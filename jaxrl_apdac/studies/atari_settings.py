"""The settings of an APRiL run on Atari, its variants and its presets."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from jaxrl_apdac.agents.off_policy.double_q import DDQNConfig
from jaxrl_apdac.checks import check_range, choose, flag
from jaxrl_apdac.envs.atari import emulator
from jaxrl_apdac.envs.atari.videos import survey
from jaxrl_apdac.interface import InputError
from jaxrl_apdac.runs.records import Record
from jaxrl_apdac.studies.off_policy_settings import OffPolicySettings
from jaxrl_apdac.studies.study import flag_values

BACKGROUNDS = ("none", "noise", "natural")

_ATTENTION = ("attention_layers", "local_norm", "attention_learning_rate", "attention_value_coef")
ALGORITHMS = {
    "april": (),
    "no-sup": (),
    "no-share": (),
    "no-back": (),
    "baseline": (*_ATTENTION, "sparsity_coef"),
    "attention-only": ("sparsity_coef",),
}
"""Each variant, with the settings that it lacks."""

_SMALL_ATTENTION = {"attention_layers": "8x5,8x5"}
PRESETS: dict[str, Record] = {
    "full": {},
    "fast": _SMALL_ATTENTION,
    "small": _SMALL_ATTENTION
    | {"batch_size": 32, "replay_size": 20_000, "warmup_steps": 1280}
    | {"rollout_steps": 5, "updates": 5},
}


@dataclass(frozen=True, kw_only=True)
class AtariSettings(OffPolicySettings):
    """Those of an Atari game."""

    background: str | None = None
    """Atari: none, noise or natural. Default: noise, or natural with --videos."""
    videos: Path | None = None
    """Atari: a folder of your own clips, for the natural background."""
    video_frames: int | None = None
    """Atari: the most frames to take from those clips, at 34 kB each."""
    time_limit: int | None = None
    """Atari: agent steps after which a game is cut off."""
    noop_max: int | None = None
    """Atari: a game opens with up to this many idle frames."""
    sticky_actions: float | None = None
    """Atari: chance that the console repeats the previous action."""
    episodic_life: bool | None = None
    """Atari: learn as if a lost life ended the game. Scores still cover whole games."""
    clip_rewards: bool | None = None
    """Atari: learn from rewards clipped to [-1, 1]. Scores stay raw."""
    epsilon: float | None = None
    """Atari: chance of a random action while exploring."""
    q_layers: str | None = None
    """Atari: the Q-network's convolutions, written like --attention-layers."""
    q_hidden: str | None = None
    """Atari: widths of the dense layers in each of its two streams."""
    learning_rate: float | None = None
    """Atari: Adam's step size for the Q-networks."""
    sparsity_coef: float | None = None
    """Atari: weight of a cost on the state agent's mean attention."""

    @property
    def agents(self) -> tuple[str, ...]:
        return ("pixel",) if self.algo in ("baseline", "attention-only") else ("state", "pixel")

    def resolve(self) -> Self:
        """With names spelled one way, and a value for every setting that the variant has."""
        background = self.background or ("natural" if self.videos else "noise")
        names: Record = {
            "env": choose("game", emulator.bare_name(self.env), emulator.games()),
            "algo": choose("Atari algorithm", self.algo, ALGORITHMS),
            "preset": choose("Atari preset", self.preset, PRESETS),
            "background": choose("background", background, BACKGROUNDS),
        }
        natural = names["background"] == "natural"
        if natural and self.videos is None:
            raise InputError("--background natural needs --videos, a folder of your own clips")
        values = _defaults(names["algo"], names["preset"], natural=natural) | names
        given = flag_values(self) | names
        for name in given.keys() - values.keys():
            cause = "background" if name.startswith("video") else "algo"
            raise InputError(f"{flag(name)} does not apply to --{cause} {names[cause]}")
        resolved = replace(self, **(values | given))
        resolved._check()
        return resolved

    def record(self) -> Record:
        """The videos count by what they hold, so their folder may move."""
        videos = {"videos": survey(self.videos).fingerprint} if self.videos else {}
        return super().record() | videos

    def run_name(self) -> str:
        parts = (self.algo, self.preset, str(self.background))
        return "-".join(part for part in parts if part not in ("full", "noise"))

    def default_steps(self) -> int:
        return 64_000 if self.preset == "small" else 10_000_000

    def departures(self) -> Record:
        paper = _defaults(self.algo, "full", natural=False)
        del paper["rollout_steps"]  # how often a row is logged; the paper has one update a step
        return self._departures(paper | {"updates": self.rollout_steps})

    def rules(self) -> emulator.Rules:
        return emulator.Rules(game=self.env, **self._values_for(emulator.Rules))

    def agent_config(self) -> DDQNConfig:
        return DDQNConfig(**self._values_for(DDQNConfig))

    def _values_for(self, kind: Any) -> Record:
        values = flag_values(self)
        return {field.name: values[field.name] for field in fields(kind) if field.name in values}

    def _check(self) -> None:
        check_range(self, "video_frames", 2)
        self.rules(), self.agent_config()  # each checks its own
        self._check_sizes(two_agents=len(self.agents) == 2, stack=emulator.STACK)
        self._check_fit("q_layers", emulator.SIDE, f"a frame of {emulator.SIDE} pixels")


def _defaults(algo: str, preset: str, *, natural: bool) -> Record:
    """The paper's values, and ours where it is silent, for the settings that apply."""
    rules = {k: v for k, v in asdict(emulator.Rules(game="")).items() if k != "game"}
    values: Record = asdict(DDQNConfig()) | rules
    values |= {"num_envs": 64, "rollout_steps": 25, "updates": 25}
    values |= {"replay_size": 250_000, "batch_size": 512}
    values |= {"q_layers": "32x8/4,64x4/2,64x3", "q_hidden": "512"}
    values |= {"attention_layers": "32x8,32x5,64x3", "local_norm": False} | PRESETS[preset]
    values |= {"videos": None, "video_frames": 30_000} if natural else {}
    return {name: value for name, value in values.items() if name not in ALGORITHMS[algo]}
