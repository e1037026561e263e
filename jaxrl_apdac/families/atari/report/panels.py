"""On Atari, what the rest of the report calls a game is a game on one background."""

import re
from dataclasses import replace

from jaxrl_apdac.report.cohorts import Cohort
from jaxrl_apdac.report.figures import Cross
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.report.words import literal, printable

BANK = ("videos", "video_frames")
"""The settings that decide which frames a natural background shows."""

_ORDER = ("none", "noise", "natural")
_SWEPT = re.compile(r",(background|videos|video[-_]frames)=.*?(?=,[\w-]+=|$)")


def relabel(seeds: list[Seed]) -> list[Seed]:
    """Move the background from a run's name to its game, with the bank where runs differ in it."""
    banks = [seed.settings for seed in seeds if "videos" in seed.settings]
    varied = [key for key in BANK if len({literal(bank.get(key)) for bank in banks}) > 1]
    relabelled = []
    for seed in seeds:
        kind = literal(seed.settings["background"])
        details = [f"{k}={literal(seed.settings[k])[:8]}" for k in varied if k in seed.settings]
        name = re.sub(rf"(?<=.)[-_]{re.escape(kind)}(?![^-_,])", "", _SWEPT.sub("", seed.name))
        background = printable(", ".join([kind, *details]))
        relabelled.append(replace(seed, name=name, env=f"{seed.env} ({background})"))
    return relabelled


def places(cohort: Cohort) -> dict[str, tuple[str, str]]:
    """The game and the background of each panel, in the order to show them."""
    found = {}
    for seed in cohort.seeds:
        game = printable(seed.settings["env"])
        found[seed.env] = game, seed.env.removeprefix(f"{game} (").removesuffix(")")
    return dict(sorted(found.items(), key=lambda item: (item[1][0], _rank(item[1][1]))))


def cross(cohort: Cohort) -> Cross:
    games, backgrounds = zip(*places(cohort).values(), strict=True)
    rows = sorted(set(backgrounds), key=_rank)
    return Cross(rows, {game: [f"{game} ({row})" for row in rows] for game in games})


def _rank(background: str) -> tuple[int, str]:
    kind = background.partition(",")[0]
    return _ORDER.index(kind) if kind in _ORDER else len(_ORDER), background
