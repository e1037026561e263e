"""The panels of Atari's figures. The report treats each game and background as a separate game."""

import re
from dataclasses import replace

from jaxrl_apdac.report.cohorts import Cohort
from jaxrl_apdac.report.figures import PanelLayout
from jaxrl_apdac.report.loading import Seed
from jaxrl_apdac.report.words import literal, printable

BANK = ("videos", "video_frames")
"""The settings that decide which frames a natural background shows."""

_ORDER = ("none", "noise", "added-noise", "natural")
_SWEPT = re.compile(r",(background|videos|video[-_]frames)=.*?(?=,[\w-]+=|$)")


def relabel(seeds: list[Seed]) -> list[Seed]:
    """Move each seed's background from its run's name to its game's name.

    If the runs differ in their bank of videos, the game's name tells the banks apart too.
    """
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


def games_and_backgrounds(cohort: Cohort) -> dict[str, tuple[str, str]]:
    """Return the game and the background of each panel, in the order to show them."""
    found = {}
    for seed in cohort.seeds:
        game = printable(seed.settings["env"])
        found[seed.env] = game, seed.env.removeprefix(f"{game} (").removesuffix(")")
    return dict(sorted(found.items(), key=lambda item: (item[1][0], _rank(item[1][1]))))


def layout(cohort: Cohort) -> PanelLayout:
    """Arrange the panels with a column per game and a row per background."""
    games, backgrounds = zip(*games_and_backgrounds(cohort).values(), strict=True)
    rows = sorted(set(backgrounds), key=_rank)
    return PanelLayout(rows, {game: [f"{game} ({row})" for row in rows] for game in games})


def _rank(background: str) -> tuple[int, str]:
    kind = background.partition(",")[0]
    return _ORDER.index(kind) if kind in _ORDER else len(_ORDER), background
