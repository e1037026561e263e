"""From a file to jobs and their folders."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.cli import train
from jaxrl_apdac.families.ppo.settings import PROCGEN
from jaxrl_apdac.runs import records
from jaxrl_apdac.sweep.file import read_sweep
from jaxrl_apdac.sweep.naming import _safe
from tests import clips, tiny
from tests.sweep.helpers import APDAC, jobs_of, write

ROOT = Path(__file__).parents[2]
TIME = {"time": 60}


def names(file, *changes):
    return [str(job) for job in jobs_of(file, *changes)]


def put_on_disk(file):
    for job in jobs_of(file):
        (job.folder / "seed-000").mkdir(parents=True)
        run = {
            "format_version": 1,
            "settings": job.point.settings.recorded,
            "steps": job.point.settings.budget,
        }
        run |= {"study": "procgen", "seed": 0, "evaluation": {}}
        (job.folder / "seed-000/run.json").write_text(json.dumps(run))


SHIPPED = {  # jobs, and steps before rounding to whole iterations
    "apdac": (16 * 4, 16 * 4 * 10 * 25e6),
    "apdac-baselines": (16 * 3, 16 * 3 * 10 * 25e6),
    "apdac-ablation": (16 * 3, 16 * 3 * 10 * 25e6),
    "procgen-fast": (16, 16 * 3 * 2e6),
    "april-control": (3 * 5, 3 * 5 * 5 * 1e6),
    "april-atari": (4 * 6, 4 * 6 * 5 * 10e6),
    "april-atari-backgrounds": (4 * 6 * 2, 4 * 6 * 2 * 5 * 10e6),
    "small": (4, 2 * 2 * (4096 + 3072)),
}


@pytest.mark.parametrize("name", sorted(x.stem for x in ROOT.glob("experiments/sweeps/*.toml")))
def test_shipped_files_plan_their_papers_runs_below_the_current_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for clip in ("a", "b"):
        clips.write_pictures(tmp_path / "videos" / clip, clips.flat(range(8)))
    jobs = jobs_of(name)
    assert len(jobs) == SHIPPED[name][0]
    assert sum(job.steps for job in jobs) == pytest.approx(SHIPPED[name][1], rel=1e-3)
    assert all(job.folder.is_relative_to(tmp_path / "runs") for job in jobs)
    assert f"`{name}`" in (ROOT / "docs/sweeps.md").read_text()


def test_the_documented_file_plans_as_described(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid, slurm = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.S)
    Path("mine.toml").write_text(grid + slurm)
    planned = names("mine.toml")
    assert len(planned) == 2 * (2 + 1) * 2
    assert planned[0] == "bigfish/apdac,learning_rate=0.0001 seeds 0-4"
    assert read_sweep(Path("mine.toml")).slurm.time == 24 * 60


def test_swept_settings_name_the_folders_unless_the_name_shows_them(tmp_path):
    file = write(tmp_path, APDAC | {"algo": ["PPO", "apdac"], "gamma": [0.9], "width": 2})
    assert names(file) == ["bigfish/ppo,gamma=0.9 seed 0", "bigfish/apdac,gamma=0.9 seed 0"]
    assert names(file, "name=mine")[0] == "bigfish/mine,algo=ppo,gamma=0.9 seed 0"
    layers = {"command": "april", "env": "navworld", "actor_layers": ["8x4/2,8x3"]} | {"name": "a"}
    assert names(write(tmp_path, layers)) == ["navworld/a,actor_layers=8x4_2+8x3 seed 0"]


def test_one_run_written_in_several_ways_is_one_job(tmp_path):
    ways = {"env": ["bigfish", "Big-Fish"], "width": [1, 1.0], "steps": ["25M", 24_999_999]}
    assert len(names(write(tmp_path, APDAC | ways, APDAC))) == 1


def test_grids_that_differ_in_a_fixed_value_get_different_folders(tmp_path):
    wide, short = {"env": ["bigfish", "maze"], "width": 2}, {"steps": "1M"}
    assert [job.run for job in jobs_of(write(tmp_path, {}, wide, short, **APDAC))] == [
        "bigfish/apdac",
        "bigfish/apdac,width=2.0",
        "maze/apdac,width=2.0",
        "bigfish/apdac,steps=1000000",
    ]


@given(st.lists(st.tuples(*[st.integers(1, 6)] * 3), min_size=1, max_size=3), st.integers(1, 3))
def test_each_seed_of_any_grid_is_in_one_job_of_one_host(tmp_path_factory, counts, hosts):
    grids = [dict(zip(("first_seed", "seeds", "seeds_per_job"), x, strict=True)) for x in counts]
    file = write(tmp_path_factory.mktemp("seeds"), *grids, {"first_seed": 20, "seeds": 3}, **APDAC)
    wanted = {seed for first, count, _ in counts for seed in range(first, first + count)}
    jobs = [job for host in range(hosts) for job in jobs_of(file, f"host={host}/{hosts}")]
    assert sorted(seed for job in jobs for seed in job.seeds) == [*sorted(wanted), 20, 21, 22]


@given(st.lists(st.text("aA,+/_. \n%~é", max_size=3), unique=True, min_size=20))
def test_different_values_give_different_plain_labels(values):
    labels = [_safe(value) for value in values]
    assert len({label.casefold() for label in labels}) == len(values)
    assert all(re.fullmatch(r"[\w.+~-]+", label, re.ASCII) for label in labels)


def test_long_names_fit_a_file_system_and_stay_apart(tmp_path):
    jobs = jobs_of(write(tmp_path, APDAC | {"name": "é" * 150, "gamma": [0.9, 0.8]}))
    for job in jobs:
        job.folder.mkdir(parents=True)


def test_growing_a_grid_keeps_the_folders_of_its_runs(tmp_path):
    put_on_disk(write(tmp_path, APDAC | {"gamma": 0.9, "steps": "1M"}))
    grown = {"env": ["bigfish", "maze"], "gamma": [0.8, 0.9], "width": [1], "steps": "2M"}
    assert [job.run for job in jobs_of(write(tmp_path, APDAC | grown))] == [
        "bigfish/apdac,gamma=0.8,width=1.0",
        "bigfish/apdac",
        "maze/apdac,gamma=0.8,width=1.0",
        "maze/apdac",
    ]


def test_a_stored_run_keeps_its_defaults_and_budget_when_a_preset_changes(tmp_path, monkeypatch):
    file = write(tmp_path, APDAC | {"preset": "strong", "clip": [0.1]})
    put_on_disk(file)
    [before] = jobs_of(file)
    monkeypatch.setitem(PROCGEN.presets, "strong", {"width": 3.0, "steps": 10**8})
    [after] = jobs_of(file)
    assert (after.folder, after.steps) == (before.folder, before.steps)


def test_a_change_in_a_methods_code_is_refused_before_its_old_run_counts_as_done(tmp_path):
    file = write(tmp_path, APDAC | {"algo": f"{ROOT}/docs/examples/drac.py:drac"})
    put_on_disk(file)
    for path in tmp_path.rglob("run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"code": {"method": "older"}}))
    with pytest.raises(InputError, match=r"code of your method has changed.*same_code"):
        jobs_of(file)
    assert len(jobs_of(file, "same_code=true")) == 1


def test_a_folder_is_not_taken_for_a_run_that_it_may_not_hold(tmp_path):
    put_on_disk(write(tmp_path, APDAC | {"precision": ["float32"]}))
    file = write(tmp_path, APDAC | {"precision": ["bfloat16"]})
    assert names(file) == ["bigfish/apdac,precision=bfloat16 seed 0"]


def test_settings_that_clash_with_the_disk_are_named_before_any_job(tmp_path, command):
    put_on_disk(write(tmp_path, APDAC))
    file = write(tmp_path, APDAC | {"env": ["maze", "bigfish"], "gamma": 0.5})
    before = tiny.contents(tmp_path)
    tiny.assert_refused(command("sweep", file), "bigfish/apdac", "--gamma was 0.999, now 0.5")
    assert tiny.contents(tmp_path) == before


@pytest.mark.parametrize(
    "grid",
    [
        APDAC | {"learning_rate": 1e-5, "fresh_games": True, "name": "-$(x) 'y'"},
        {"command": "april", "env": "navworld", "local_norm": [False], "wandb": False},
    ],
)
def test_a_jobs_words_mean_its_run(grid, tmp_path, monkeypatch):
    (job,) = jobs_of(write(tmp_path, grid, seeds=3, first_seed=5))
    monkeypatch.setattr("jaxrl_apdac.launch.training.train_as_command", lambda run, *_: run)
    run = train.run(job.words[0], job.words[1:])
    assert run.recorded == job.point.settings.recorded
    assert run.folder == job.folder
    assert run.options.seed_numbers() == job.seeds == range(5, 8)
    assert run.options.fresh_games == grid.get("fresh_games", False)


def test_a_file_from_windows_in_other_letter_case_gives_the_same_plan(tmp_path):
    file = write(tmp_path, APDAC | {"learning_rate": [1e-4, 1e-3]}, seeds=2, slurm=TIME)
    clean = read_sweep(file)
    text = file.read_text().replace("learning_rate", "Learning-Rate").replace("[slurm", "[Slurm")
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_sweep(file) == clean


def test_set_replaces_a_key_where_the_file_has_it_or_adds_it(tmp_path):
    file = write(tmp_path, APDAC | {"gamma": 0.9}, APDAC | {"algo": "ppo"})
    changes = ["gamma=0.5", "steps=1M", 'env=["maze"]', "slurm.time=1-02:03:04", "out=2026"]
    first, second = (job.point.values for job in jobs_of(file, *changes))
    assert (first["gamma"], second["gamma"]) == (0.5, 0.999)
    assert (second["steps"], second["env"]) == (1_000_000, "maze")
    sweep = read_sweep(file, changes)
    assert (sweep.slurm.time, sweep.out) == (26 * 60 + 4, Path.cwd() / "2026")
    assert read_sweep(file, ["slurm.time=12:00:00"]).slurm.time == 720


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        ({"learnig_rate": 1}, "unknown key 'learnig_rate'. Did you mean 'learning_rate'?"),
        ({"polyak": 0.9}, "polyak is not a setting of the command apdac"),
        ({"dry_run": True}, "unknown key 'dry_run'"),
        ({"gamma": 1, "Gamma": 1}, "gamma is given twice"),
        ({"gamma": "high"}, "gamma must be a number, got 'high'"),
        ({"gamma": [0.9, [0.8]]}, "gamma must be a number, got [0.8]"),
        ({"gamma": [0.9, 2]}, "with gamma = 2.0: gamma must be"),
        ({"num_envs": True}, "num_envs must be a whole number"),
        ({"algo": []}, "algo is an empty list"),
        ({"grid": []}, "grid must be one or more tables"),
        ({"env": ["maze", "../../x"]}, "'../../x'"),
        ({"command": "report"}, "unknown command 'report'"),
        ({"seeds": [0, 1]}, "seeds cannot be a list"),
        ({"seeds": 0}, "seeds must be a whole number from 1"),
        ({"seeds": 10**9}, "1,000,000,000 seeds"),
        ({"seeds": 100_001, "seeds_per_job": 1}, "100,001 jobs, and the limit is 100,000"),
        (
            {key: [*range(1000)] for key in ("epochs", "embedding", "num_envs")},
            "1,000,000,000 jobs",
        ),
        *[({"name": name}, "name of one folder") for name in ("..", "../x", "/x", ".", "a\nb", "")],
        *[({"out": out}, "out must") for out in ("a\nb", "a\0b", "a%j", "", 3, "sweep.toml/x")],
        ({"slurm": {}}, "slurm.time is required"),
        ({"slurm": {"time": "1:30"}}, "slurm.time must be minutes"),
        ({"slurm": {"time": 0}}, "at least 2 minutes"),
        ({"slurm": TIME | {"save_seconds": 3600}}, "save_seconds must be at most 3,510"),
        ({"slurm": TIME | {"partitoin": "a"}}, "Did you mean 'partition'?"),
        ({"slurm": TIME | {"memory": 32}}, 'a size such as "32G"'),
        ({"slurm": TIME | {"cpus": True}}, "slurm.cpus must be"),
        *[
            ({"slurm": TIME | {key: text}}, f"slurm.{key} must be")
            for key in ("partition", "constraint", "gpus")
            for text in ("1\ntouch x", "1\n", "$(touch x)", "1 --wrap=x")
        ],
    ],
)
def test_a_bad_file_is_refused_by_name(values, phrase, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write(tmp_path, **APDAC | values)
    tiny.assert_refused(command("sweep", file), phrase)
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"", "command is required"),
        (b'command = "apdac"\nenv = bigfish', "line 2"),
        ('env = "é"'.encode("utf-16"), "not TOML in UTF-8"),
        (b'[[grid]]\nout = "x"', "out belongs at the top"),
        *[
            pytest.param(text.encode(), phrase, id=text[:12])
            for text, phrase in [
                (f"env = {'[' * 5000}1{']' * 5000}", "nested too deeply"),
                (f"gamma = {'[' * 200}1{']' * 200}", "nested too deeply"),
                (f"env = {'{a = ' * 5000}1{'}' * 5000}", "nested too deeply"),
                (f"{'a.' * 400_000}a = 1", "nested too deeply"),
                ("[" + '"\\"" . ' * 100_000 + "a]", "nested too deeply"),
                (f"seeds = {'9' * 5000}", "more than 30 digits"),
                (f"seeds = [0x{'f' * 5000}]", "more than 30 digits"),
                ("#" * 2_000_000, "the limit is 1,000,000 bytes"),
            ]
        ],
        (None, "nor one of the sweeps"),
    ],
)
def test_what_is_no_sweep_file_is_refused(data, phrase, tmp_path, command):
    if data is not None:
        (tmp_path / "x.toml").write_bytes(data)
    tiny.assert_refused(command("sweep", tmp_path / "x.toml"), phrase)


@pytest.mark.parametrize(
    ("value", "phrase"), [("[" * 5000, "nested too deeply"), ("9" * 5000, "30 digits")], ids=len
)
def test_set_has_the_limits_of_a_file(value, phrase, tmp_path, command):
    tiny.assert_refused(command("sweep", write(tmp_path, APDAC), f"--set=seeds={value}"), phrase)


def test_after_a_new_axis_each_folder_is_read_a_few_times_and_not_once_a_run(tmp_path, monkeypatch):
    grid, reads = APDAC | {"gamma": [0.5 + n / 100 for n in range(30)]}, []
    put_on_disk(write(tmp_path, grid))
    read_run = records.read_run
    monkeypatch.setattr(records, "read_run", lambda seed: reads.append(seed) or read_run(seed))
    jobs = jobs_of(write(tmp_path, grid | {"clip": [0.1, 0.2]}))
    assert sum(job.folder.exists() for job in jobs) == 30
    assert len(reads) <= 6 * 30
