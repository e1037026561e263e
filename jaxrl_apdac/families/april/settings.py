"""The settings that APRiL has on control tasks and on Atari alike, beside those of its agent."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from jaxrl_apdac.base.checks import flag
from jaxrl_apdac.base.config import Config, Count, Range, Values, config_from
from jaxrl_apdac.base.interface import InputError, SettingError
from jaxrl_apdac.base.limits import LARGEST_COUNT
from jaxrl_apdac.families.methods import AprilMethod
from jaxrl_apdac.networks.control import Layer
from jaxrl_apdac.training.settings import Settings

_POLICY_RATES = (
    "learning_rate",
    "soap_rate",
    "state_learning_rate",
    "actor_learning_rate",
    "attention_learning_rate",
)


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(Config):
    """Learning"""

    num_envs: Count = 128
    """How many environments each seed plays in. Two agents explore in half of them each."""
    rollout_steps: Count = 6
    """How many steps each environment plays in an iteration."""
    updates: Count = 50
    """How many gradient steps are taken in an iteration."""
    replay_size: Count = 50_000
    """How many observations each seed's replay holds."""
    batch_size: Count = 64
    """How many transitions an update learns from."""
    return_steps: Annotated[int, Range(1, 100)] = 1
    """How many steps of real rewards a value's target sums, before it uses an estimate."""


@dataclass(frozen=True, kw_only=True)
class AttentionConfig(Config):
    """The networks"""

    attention_layers: str = "32x8,32x5,64x3"
    """The pixel attention's convolutions as CHANNELSxKERNEL[/STRIDE], such as 16x4/2,16x3."""
    local_norm: bool = True
    """Take the pixel attention's layer norms over each pixel's channels, not the whole map."""


def method_of(settings: Settings[Any]) -> AprilMethod:
    assert isinstance(settings.method, AprilMethod)
    return settings.method


def annealing_to_the_end(values: Values, given: Values) -> Values:
    """A preset's annealing stretches to fit a run that is longer than the preset's own."""
    end, steps = values.get("anneal_steps"), given.get("steps")
    if "anneal_steps" in given or not isinstance(end, int) or not isinstance(steps, int):
        return values
    return {**values, "anneal_steps": max(end, min(steps, LARGEST_COUNT))}


def for_fine_tuning(values: Values, given: Values) -> Values:
    """With `--init-from`, replace the defaults that would undo what the policy has learned.

    A preset is made for an untrained policy. It explores wildly, takes large steps, and lets a
    critic that knows nothing yet teach the actor.
    """
    if not values.get("init_from"):
        return values
    replay = config_from(ReplayConfig, values)
    gentle = {
        "warmup_steps": replay.return_steps * replay.num_envs,  # the least that fills a transition
        "frozen_updates": 1_500,
        "trust_radius": 0.1,
        "noise_start": 0.01,
        "epsilon_steps": 0,
    }
    for name in _POLICY_RATES:
        if isinstance(rate := values.get(name), float):
            gentle[name] = float(f"{rate / 10:.6g}")
    return {name: x if name in given else gentle.get(name, x) for name, x in values.items()}


def refuse_idle(
    values: Values, given: Values, idle: Mapping[tuple[str, Any], Iterable[str]]
) -> None:
    """Refuse a flag that does nothing. `idle` lists those that a setting's value turns off."""
    for (switch, value), names in idle.items():
        for name in sorted(given.keys() & names) if values.get(switch) == value else ():
            cause = flag(switch) + ("" if value is True else f" {value}")
            source = "" if switch in given else f", which --preset {values['preset']} sets"
            raise InputError(f"{flag(name)} has no effect with {cause}{source}. Leave it out.")


def widths(values: Values, name: str) -> list[int]:
    """The value of a setting such as `critic_hidden`."""
    if not re.fullmatch(r"[1-9]\d*(,[1-9]\d*)*", text := str(values[name])):
        raise SettingError(name, f"must be widths such as 256 or 64,64, got {text!r}")
    return [int(width) for width in text.split(",")]


def layers(values: Values, name: str) -> list[Layer]:
    """The value of a setting such as `attention_layers`. It is empty if the method omits it."""
    parts = str(values[name]).split(",") if name in values else []
    found = [re.fullmatch(r"([1-9]\d*)x([1-9]\d*)(?:/([1-9]\d*))?", part) for part in parts]
    if not all(found):
        form = "CHANNELSxKERNEL[/STRIDE], such as 16x4/2,16x3"
        raise SettingError(name, f"must list {form}, got {values[name]!r}")
    return [Layer(*map(int, match.groups("1"))) for match in found if match]


def feature_maps(values: Values, actor: str, side: int, channels: int) -> tuple[int, int]:
    """About how many values the convolutions give for one image, and from how many products.

    They are those of the attention, and of the setting that `actor` names.
    """
    outputs = products = 0
    masks = channels // 3 if values.get("silhouettes") else 1
    for name in (actor, *["attention_layers"] * masks):
        width, before = side, channels
        for layer in layers(values, name):
            width = math.ceil(width / layer.stride)
            outputs += width**2 * layer.channels
            products += width**2 * layer.channels * layer.size**2 * before
            before = layer.channels
    return outputs, products


def check_replay(settings: Settings[Any], stack: int, time_limit: int) -> None:
    """`stack` is how many frames an observation may hold."""
    replay = config_from(ReplayConfig, settings.values)
    if len(method_of(settings).agents) == 2 and replay.num_envs % 2:
        complaint = f"must be even, as two agents share them; got {replay.num_envs}"
        raise SettingError("num_envs", complaint)
    # A time limit can take a second row, and a stack of frames reaches rows back. Transitions of
    # several steps can start neither just before a time limit nor in the newest rows.
    rows = replay.rollout_steps + 1 + stack + 2 * (replay.return_steps - 1)
    if replay.replay_size < (least := replay.num_envs * rows):
        raise InputError(
            f"--replay-size must be at least {least:,} to hold an iteration of --num-envs "
            f"{replay.num_envs} and --rollout-steps {replay.rollout_steps}, "
            f"got {replay.replay_size}"
        )
    if (steps := replay.return_steps) > time_limit:
        complaint = f"must not exceed the time limit of {time_limit} steps, got {steps}"
        raise SettingError("return_steps", complaint)
    warmup = settings.section(method_of(settings).config).warmup_steps
    if steps > 1 and warmup < (least := steps * replay.num_envs):
        raise SettingError(
            "warmup_steps",
            f"must be at least {least:,}, so that each of {replay.num_envs} environments has "
            f"played --return-steps {steps} before the first update; got {warmup}",
        )


def check_layers(values: Values, actor: str, side: int) -> None:
    """The unpadded convolutions that `actor` names must fit an image of `side` pixels."""
    layers(values, "attention_layers")
    width = side
    for layer in layers(values, actor):
        if (width := (width - layer.size) // layer.stride + 1) < 1:
            complaint = f"{values[actor]} are unpadded, and too large for an image of {side} pixels"
            raise SettingError(actor, complaint)
