"""The types of what a seed's folder holds. `docs/run-format.md` explains each field."""

from typing import Any, NotRequired, Required, TypedDict

from jaxrl_apdac.config import Value

type SettingValues = dict[str, bool | int | float | str]
type Row = dict[str, float]
"""Metrics by name. A line of `metrics.jsonl` also has its `step`."""


class Departure(TypedDict):
    """A setting that does not have the paper's value."""

    value: Value
    paper: Value


class EvaluationRecord(TypedDict, total=False):
    every: int
    curve_episodes: int
    episodes: int
    sets: list[str]
    levels: dict[str, list[int]]


class Origin(TypedDict, total=False):
    """Where a user's method or environment came from. It is left out if both are built in."""

    label: str
    derived_from: str
    """The built-in method."""
    algo: str
    env: str
    """These two are references such as `FILE.py:NAME`, if the run was given any."""


class InitialPolicy(TypedDict):
    """The policy of `--init-from`."""

    path: str
    env: str
    algo: str
    seed: int
    step: int


class Start(TypedDict, total=False):
    """How and where one command trained a seed."""

    start_step: int
    command: list[str]
    versions: dict[str, str]
    device: str
    device_count: int
    precision: str


class RunRecord(Start, total=False):
    """`run.json`."""

    format_version: int
    study: Required[str]
    seed: int
    settings: Required[SettingValues]
    chosen: list[str]
    departures: dict[str, Departure]
    code: dict[str, str]
    same_code: list[str]
    origin: Origin
    init_from: InitialPolicy
    network: dict[str, Any]
    parameters: int
    steps: Required[int]
    evaluation: Required[EvaluationRecord]
    earlier_starts: list[Start]
    fresh_games: list[int]
    failure: str | None


class PolicyHeader(TypedDict):
    """The metadata of `policy.safetensors`."""

    study: str
    seed: int
    step: int
    settings: SettingValues
    network: dict[str, Any]
    origin: NotRequired[Origin]


class Scores(TypedDict):
    """`scores.json`. An evaluation leaves it to the loop to add the step."""

    step: NotRequired[int]
    returns: dict[str, list[float]]
    attention: NotRequired[dict[str, dict[str, float]]]
    untrained: NotRequired[bool]
