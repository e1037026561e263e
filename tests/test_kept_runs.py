"""The runs in `docs/runs`, from which the documented Procgen figures are drawn."""

import runpy
import shutil
from pathlib import Path

import pytest
from PIL import Image

from jaxrl_apdac.report.loading import load

DOCS = Path(__file__).parents[1] / "docs"


def test_every_kept_seed_opens_whole():
    seeds, skipped = load(DOCS / "runs", {"procgen": ()})
    assert not skipped
    assert {seed.path for seed in seeds} == set(DOCS.glob("runs/*/*/seed-*"))
    assert {seed.env for seed in seeds} == {
        *("bigfish", "bossfight", "caveflyer", "chaser", "climber"),
        *("coinrun", "dodgeball", "fruitbot", "heist", "jumper", "leaper"),
        *("maze", "miner", "ninja", "plunder", "starpilot"),
    }
    for seed in seeds:
        assert not seed.flaws
        assert seed.curves.keys() == {"train/return", "test/return"}


@pytest.mark.parametrize(("script", "figure"), [("bigfish", "curves"), ("minutes", "minutes")])
def test_the_bigfish_figures_can_be_drawn_again(script, figure, tmp_path):
    shutil.copytree(DOCS / "runs", tmp_path / "runs")
    (tmp_path / "images").mkdir()
    runpy.run_path(str(tmp_path / f"runs/draw_{script}.py"), run_name="__main__")
    with Image.open(tmp_path / f"images/bigfish-{figure}.png") as picture:
        colours = {colour for _, colour in picture.convert("RGB").getcolors(2**24)}
    assert (0xD5, 0x5E, 0x00) in colours  # APDAC's
