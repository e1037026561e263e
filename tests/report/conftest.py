"""Synthetic runs in the run format. Their numbers mean nothing."""

import json

import numpy as np
import pytest

from jaxrl_apdac.report import figures
from jaxrl_apdac.report.build import build
from jaxrl_apdac.report.cohorts import Options
from jaxrl_apdac.report.content import Picture, Table
from jaxrl_apdac.runs import records


def write_seed(
    root,
    env="bigfish",
    name="apdac",
    seed=0,
    *,
    algo=None,
    test=10.0,
    train=20.0,
    steps=24_985_600,
    rows=10,
    done=None,
    departures=None,
    record=None,
    **settings,
):
    """Write one seed with the given final scores, or one that stopped after `done` rows."""
    path = records.seed_path(root / env / name, seed)
    path.mkdir(parents=True)
    departures = departures or {}
    defaults = {"preset": "paper", "difficulty": "easy", "num_levels": 200, "start_level": 0}
    changed = {key: value for key, (value, _) in departures.items()}
    run = {
        "format_version": 1,
        "study": "procgen",
        "seed": seed,
        "steps": steps,
        "settings": {"env": env, "algo": algo or name.split("-")[0], "minibatches": 16}
        | defaults
        | changed
        | settings,
        "departures": {k: {"value": v, "paper": paper} for k, (v, paper) in departures.items()},
        "parameters": 1_199_088,
        "evaluation": {
            "every": 500_000,
            "curve_episodes": 32,
            "episodes": 4,
            "levels": {"train": [0, 199], "test": [200, 2147483646]},
        },
        "versions": {"jax": "0.12.1", "envpool": "1.2.7"},
        "device": "cpu",
        "device_count": 1,
        "precision": "float32",
        "fresh_games": [],
        "failure": None,
    }
    (path / records.RUN).write_text(json.dumps(run | (record or {})))
    noise = np.random.default_rng([seed, *map(ord, env + name)]).normal(1, 0.08, (rows, 2))
    lines = []
    for i in range(rows if done is None else done):
        rise = 1 - np.exp(-4 * (i + 1) / rows)
        row = {"step": steps * (i + 1) // rows}
        row |= {f"loss/{k}": float(noise[i, 0]) for k in ("policy", "value", "entropy", "kl")}
        row |= {"grad_norm/policy": rise, "speed/steps_per_second_per_seed": 1e4 * rise}
        if i > 0:
            row |= {"train/return": train * rise * noise[i, 0], "train/episodes": 50}
        if (i + seed) % max(2, rows // 50) == 0 or i == rows - 1:
            row["test/return"] = test * rise * noise[i, 1]
        lines.append(json.dumps(row) + "\n")
    (path / records.METRICS).write_text("".join(lines))
    if done is None:
        returns = {"train": [train - 1, train + 1] * 2, "test": [test - 1, test + 1] * 2}
        (path / records.SCORES).write_text(json.dumps({"step": steps, "returns": returns}))
    return path


class Built:
    """A report, with its parts found by name."""

    def __init__(self, report):
        self.report = report
        notes = [*report.notes, *(note for chapter in report.chapters for note in chapter.notes)]
        self.notes = "\n".join(f"{note.where}: {note.text}" for note in notes)

    def items(self, chapter=0):
        return [item for s in self.report.chapters[chapter].sections for item in s.items]

    def table(self, name, chapter=0):
        return {t.name: t for t in self.items(chapter) if isinstance(t, Table)}[name]

    def pictures(self, chapter=0):
        return {p.name: p for p in self.items(chapter) if isinstance(p, Picture)}

    def cell(self, name, row, column, chapter=0):
        table = self.table(name, chapter)
        return {r[0]: r for r in table.rows}[row][table.header.index(column)]


@pytest.fixture
def add(tmp_path):
    """Write a seed below `tmp_path`, or below its folder `under`."""
    return lambda *args, under="", **kwargs: write_seed(tmp_path / under, *args, **kwargs)


@pytest.fixture
def drawings(monkeypatch):
    """Skip drawing, which is most of a report's time. Collects each figure's name and recipe."""
    recipes = []

    def render(name, caption, draw):
        recipes.append((name, draw))
        return Picture(name=name, caption=caption, png=b"", pdf=b"", inches=1)

    monkeypatch.setattr(figures, "render", render)
    return recipes


@pytest.fixture
def report(tmp_path, drawings):
    def built(folder=tmp_path, **options):
        return Built(build(folder, Options(resamples=200, **options)))

    return built
