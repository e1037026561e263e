"""Atari's part of the report, on synthetic runs."""

import json

import jax
import numpy as np
import pytest

from jaxrl_apdac.families.april.atari import AtariGames, atari_trainer
from jaxrl_apdac.families.april.atari_settings import ATARI
from jaxrl_apdac.ops.trees import to_named
from jaxrl_apdac.report.content import Note, Spread
from jaxrl_apdac.runs.policy_file import write_policy
from jaxrl_apdac.training.execution import Execution
from tests.atari_tiny import tiny


@pytest.fixture
def add_atari(add):
    def write(env, algo, background, seed=0, *, preset="full", swept="", **more):
        name = "-".join(
            part for part in (algo, preset, background) if part not in ("full", "noise")
        )
        bank = {"videos": "0123456789abcdef", "video_frames": 30_000}
        more = (bank if background == "natural" else {}) | more
        common = {"algo": algo, "preset": preset, "background": background, "steps": 1000}
        return add(env, name + swept, seed, record={"study": "atari"}, **common, **more)

    return write


def log(path, *rows):
    (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_games_are_columns_and_backgrounds_rows_with_one_line_per_method(
    add_atari, report, drawings
):
    for background in ("natural", "none", "noise"):
        for algo in ("april", "baseline"):
            add_atari("pong", algo, background)
    add_atari("breakout", "april", "natural", preset="fast")
    built = report()
    assert built.report.summary.startswith("3 methods, 2 games")
    figure = dict(drawings)["train-curves"]()
    [legend] = figure.legends
    colours = {
        text.get_text(): line.get_color()
        for text, line in zip(legend.get_texts(), legend.legend_handles, strict=True)
    }
    assert len(set(colours.values())) == 3
    grid = {axes.get_subplotspec().num1: axes for axes in figure.axes}
    assert [grid[place].get_title() for place in (0, 1)] == ["breakout", "pong"]
    assert [grid[place].get_ylabel() for place in (0, 2, 4)] == ["none", "noise", "natural"]
    pong = [colours["Baseline"], colours["APRiL"]]
    drawn = [[line.get_color() for line in grid[place].lines] for place in range(6)]
    assert drawn == [[], pong, [], pong, [colours["APRiL-fast"]], pong]


def test_the_band_runs_from_the_worst_seed_to_the_best(add_atari, report, drawings):
    for seed, value in enumerate((0, 1, 8)):
        path = add_atari("pong", "april", "noise", seed)
        log(path, {"step": 500, "train/return": value}, {"step": 1000, "train/return": 2 * value})
    assert "minimum to their maximum" in report().pictures()["train-curves"].caption
    [axes] = dict(drawings)["train-curves"]().axes
    assert axes.lines[0].get_xydata().tolist() == [[500, 3], [1000, 6]]
    corners = set(map(tuple, axes.collections[0].get_paths()[0].vertices))
    assert corners == {(500, 0), (500, 8), (1000, 0), (1000, 16)}


def test_tables_give_final_scores_and_the_last_attention(add_atari, report):
    for seed, test in enumerate((1.0, 3.0, 5.0)):
        path = add_atari("pong", "april", "natural", seed, test=test, train=9.0)
        log(path, *({"step": n, "attention/objects": n / 2000} for n in (500, 1000)))
    add_atari("pong", "baseline", "none", test=-21.0, train=-20.0)
    built = report(games=("Pong",), names=("april-natural", "baseline-none"))
    assert built.table("scores").rows == [
        ["pong", "none", "train", Spread(-20, None, 1), None],
        ["pong", "none", "test", Spread(-21, None, 1), None],
        ["pong", "natural", "train", None, Spread(9, 0, 3)],
        ["pong", "natural", "test", None, Spread(3, 2, 3)],
    ]
    assert built.table("attention").rows == [["pong", "natural", "APRiL", Spread(0.5, 0, 3), None]]
    assert "APRiL: Not run on pong (none)" in built.notes


@pytest.mark.parametrize(
    ("change", "row"),
    [
        ({"videos": "fedcba9876543210"}, "natural, videos=fedcba98"),
        (
            {"departures": {"video_frames": (50, 30_000)}, "video_frames": 50}
            | {"swept": ",video_frames=50"},
            "natural, video_frames=50",
        ),
    ],
)
def test_other_videos_are_another_background(add_atari, report, change, row):
    add_atari("pong", "april", "natural", 0, test=2.0)
    add_atari("pong", "april", "natural", 1, test=4.0, **change)
    built = report()
    table = built.table("scores")
    assert table.header[3:] == ["APRiL"]
    assert {r[1]: r[3] for r in table.rows if r[2] == "test"}[row] == Spread(4, None, 1)
    assert any(isinstance(item, Note) and "never pooled" in item.text for item in built.items())


def test_a_swept_setting_is_one_line_across_backgrounds(add_atari, report):
    for background in ("none", "noise"):
        for gamma in (0.99, 0.9):
            add_atari("pong", "no-sup", background, swept=f",gamma={gamma}", gamma=gamma)
    assert report().table("scores").header[3:] == ["No-sup, gamma=0.9", "No-sup, gamma=0.99"]


def test_a_run_without_a_background_is_named_and_skipped(add, add_atari, report):
    add_atari("pong", "april", "none", done=0)
    add("pong", "april", record={"study": "atari"})
    assert "its settings lack background" in report().notes


def test_videos_that_are_gone_cost_only_the_attention_maps(
    add_atari, report, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = add_atari("pong", "april", "natural", attention_layers="8x5")
    settings = ATARI.resolve("pong").recorded
    settings |= {"background": "natural", "videos": "0123456789abcdef", "video_frames": 30_000}
    header = {"study": "atari", "seed": 0, "step": 1000, "settings": settings}
    network, _ = atari_trainer(AtariGames.for_training(tiny()), Execution.choose())
    weights = to_named(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), network.shapes))
    write_policy(path / "policy.safetensors", weights, header | {"network": network.description})
    built = report()
    [note] = [item for item in built.items() if isinstance(item, Note)]
    assert note.text.startswith("No attention maps: this run's videos")
    assert "train-curves" in built.pictures()
