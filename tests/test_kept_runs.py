"""The runs in `docs/runs`, from which the documented Procgen figures are drawn."""

import runpy
import shutil
from pathlib import Path

from PIL import Image

from jaxrl_apdac.report.loading import load

DOCS = Path(__file__).parents[1] / "docs"


def test_every_kept_seed_opens_whole():
    seeds, skipped = load(DOCS / "runs", {"procgen": ()})
    assert not skipped
    assert {seed.env for seed in seeds} == {"bigfish", "starpilot"}
    for seed in seeds:
        assert not seed.flaws
        assert seed.curves.keys() == {"train/return", "test/return"}


def test_the_bigfish_figure_can_be_drawn_again(tmp_path):
    shutil.copytree(DOCS / "runs", tmp_path / "runs")
    (tmp_path / "images").mkdir()
    runpy.run_path(str(tmp_path / "runs/draw_bigfish.py"), run_name="__main__")
    with Image.open(tmp_path / "images/bigfish-curves.png") as picture:
        colours = {colour for _, colour in picture.convert("RGB").getcolors(2**24)}
    assert (0xD5, 0x5E, 0x00) in colours  # APDAC's
