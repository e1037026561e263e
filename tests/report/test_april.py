"""APRiL's part of the report, on synthetic runs."""

import json

import numpy as np
import pytest

from jaxrl_apdac.families.april.control_settings import CONTROL
from jaxrl_apdac.report.content import Spread

SETS = ("train", "inter", "ext-4", "ext-8")


@pytest.fixture
def add_april(add):
    def write(algo, seed, untrained, returns, preset="small", attention=None, spread=0.0):
        path = add("jaco", algo, seed, under=preset, algo=algo, steps=200, preset=preset)
        run = json.loads((path / "run.json").read_text()) | {"study": "april"}
        (path / "run.json").write_text(json.dumps(run))
        final = dict(zip(SETS, returns, strict=True))
        rows = [{"step": 0} | {f"{name}/return": untrained for name in SETS}]
        rows += [{"step": 200} | {f"{name}/return": value for name, value in final.items()}]
        (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        scores = {"step": 200, "returns": {k: [v - spread, v + spread] for k, v in final.items()}}
        (path / "scores.json").write_text(json.dumps(scores | {"attention": attention or {}}))

    return write


def test_return_lost_is_a_share_of_what_training_gained(add_april, report):
    add_april("april", 0, -17, (1, 0, -1, -3))
    add_april("april", 1, -15, (-1, 0, -1, -5))
    add_april("baseline", 0, -16, (-15, -15, -17, -18), spread=4)
    # Training gained 0 − (−16) = 16, of which 1 and 4 are lost. The baseline's gain is noise.
    assert report().table("return-lost").rows == [
        ["jaco", "ext-4", None, 6.25],
        ["jaco", "ext-8", None, 25.0],
    ]


def test_our_scores_stand_beside_the_papers(add_april, report):
    add_april("april", 0, -16, (1, 2, 3, 4))
    table = report().table("published")
    row = dict(zip(table.header, table.rows[3], strict=True))
    assert (row["Set"], row["APRiL"].mean) == ("ext-8", 4)
    assert row["APRiL (paper)"] == Spread(-1.47, 0.25)
    assert row["No-back (paper)"] == Spread(-3.53, 0.26)
    assert "compare orderings" in table.caption


def test_the_strong_presets_scores_stay_out_of_the_papers_table(add_april, report):
    add_april("april", 0, -16, (1, 2, 3, 4), preset="lean")
    add_april("april", 0, -16, (5, 6, 7, 8), preset="strong")
    tables = [
        (block.name, block.rows[0][2].mean)
        for chapter in report().report.chapters
        for section in chapter.sections
        for block in section.items
        if getattr(block, "name", None) in ("scores", "published")
    ]
    assert sorted(tables) == [("published", 1), ("scores", 1), ("scores", 5)]


def test_attention_is_averaged_over_seeds_by_region(add_april, report):
    for seed, objects in enumerate((0.7, 0.9)):
        attention = {"inter": {"objects": objects, "background": 0.1}}
        add_april("april", seed, -16, (1, 2, 3, 4), attention=attention)
    [(*names, objects, distractors, background)] = report().table("attention").rows
    assert names == ["jaco", "APRiL", "inter"]
    assert (objects.mean, distractors, background.mean) == (pytest.approx(0.8), None, 0.1)


def test_presets_are_never_pooled(add_april, report):
    for preset in ("small", "full"):
        add_april("april", 0, -16, (1, 2, 3, 4), preset=preset)
    built = report()
    assert len(built.report.chapters) == 2
    assert set(built.pictures()) == {"train-curves", "inter-curves", "ext-curves"}


@pytest.mark.parametrize(("walker_polyak", "methods"), [(None, 1), (0.5, 2)])
def test_a_presets_values_for_each_task_do_not_split_a_method(add, report, walker_polyak, methods):
    for env, polyak in (("jaco", None), ("walker", walker_polyak)):
        settings = CONTROL.resolve(env, polyak=polyak)
        record = {"settings": settings.recorded, "departures": settings.departures}
        add(env, "april", record=record | {"study": "april"})
    assert len(report().table("protocol").header) == 1 + methods


def test_leans_values_for_dm_controls_tasks_do_not_split_a_method(add, report):
    for env in ("walker", "cartpole-balance", "finger-spin"):
        settings = CONTROL.resolve(env, preset="lean")
        record = {"settings": settings.recorded, "departures": settings.departures}
        add(env, "april", record=record | {"study": "april"})
    assert len(report().table("protocol").header) == 2


def test_a_users_own_task_is_scored_and_drawn_but_has_no_published_row(add, report, monkeypatch):
    pictures = np.zeros((6, 4, 4, 3), np.uint8)
    panels = {"inter": {"frame": pictures, "attention": pictures}}
    monkeypatch.setattr("jaxrl_apdac.report.attention._openings", lambda *_: panels)
    settings = CONTROL.resolve("navworld", preset="small").recorded
    for folder, env in enumerate(("my.tasks:Reach", "my/tasks:reach", "navworld")):
        own = settings | {"env": env} | ({} if env == "navworld" else {"image_size": 24})
        path = add(str(folder), "april", steps=9, record={"study": "april", "settings": own})
        scores = {"step": 9, "returns": {"train": [1], "inter": [2]}}
        (path / "scores.json").write_text(json.dumps(scores))
        (path / "policy.safetensors").touch()
    built = report()
    assert built.table("scores").header == ["Task", "Set", "APRiL"]
    assert built.table("scores").rows[1] == ["my.tasks:Reach", "inter", Spread(2, None, 1)]
    assert {row[0] for row in built.table("published").rows} == {"navworld"}
    assert {"attention-my-tasks-reach", "attention-my-tasks-reach--2"} < set(built.pictures())
    with pytest.raises(KeyError):
        report(games=("my.tasks:Reach",)).table("published")
