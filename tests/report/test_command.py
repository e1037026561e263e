import os
import re
import shlex
import sys

import matplotlib
import pytest

from jaxrl_apdac.cli.main import main
from jaxrl_apdac.runs.policy_file import write_policy


def run(folder, *flags):
    return main(["report", str(folder), "--resamples", "100", *flags])


def listing(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")}


def test_the_page_is_self_contained_and_links_every_file(add, tmp_path, capsys):
    # Read as mathematics, the last name would stop matplotlib; so would the user's TeX setting.
    for name, algo in (("<b>x_1 & 50%", "ppo"), ("=1+1", "pdac"), (r"_$\nope^$", "apdac")):
        for seed in range(2):
            add(name=name, algo=algo, seed=seed, test=len(name) + seed)
    with matplotlib.rc_context({"text.usetex": True}):
        assert run(tmp_path) == 0
    folder = tmp_path / "report"
    assert str(folder / "index.html") in capsys.readouterr().out
    page = (folder / "index.html").read_text("utf-8")
    links = set(re.findall(r'(?:href|src)="(?!data:|#)([^"]*)"', page))
    assert links == listing(folder) - {"index.html", ".written"}
    assert page.count('src="data:image/png;base64,iVBOR') == 7
    assert [path.read_bytes()[:4] for path in folder.glob("figures/*.pdf")] == [b"%PDF"] * 7
    assert "<b>" not in page
    assert "&lt;b&gt;x_1 &amp; 50%" in page
    for path in folder.glob("tables/*.csv"):
        assert not re.search(r'(^|,)"?=', path.read_text("utf-8"), re.MULTILINE)
    for path in folder.glob("tables/*.tex"):
        assert not re.search(r"<b>|x_1|50%|\\nope", path.read_text("utf-8"))


def test_a_leading_underscore_stays_in_the_legend(add, report, drawings):
    add(name="_mine", algo="ppo")
    report()
    [legend] = drawings[0][1]().legends
    assert [text.get_text() for text in legend.get_texts()] == ["_mine", "OpenAI's PPO"]


@pytest.mark.usefixtures("drawings")
def test_a_rerun_deletes_its_own_stale_files_and_no_others(add, tmp_path):
    add(name="ppo")
    add(name="pdac")
    run(tmp_path)
    folder = tmp_path / "report"
    before = listing(folder)
    mine = {"figures/mine.pdf", "tables/mine.csv", "notes.txt"}
    for name in mine:
        (folder / name).write_text("mine")
    with (folder / ".written").open("a") as manifest:
        manifest.write("../bigfish/ppo/seed-000/run.json\n")
    run(tmp_path, "--names", "ppo")
    stale = {name for name in before if "ablation" in name or "improvement" in name}
    assert len(stale) == 6
    assert listing(folder) == before - stale | mine
    assert (tmp_path / "bigfish/ppo/seed-000/run.json").exists()


@pytest.mark.parametrize(("name", "message"), [("", "no runs in"), ("absent", "is not a folder")])
def test_an_empty_or_missing_folder_is_refused(tmp_path, capsys, name, message):
    assert run(tmp_path / name) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_folder_of_unusable_runs_is_refused_with_the_reasons(add, tmp_path, capsys):
    add(record={"study": "other"})
    assert run(tmp_path) == 2
    assert "seed-000: Skipped: the study 'other' is not covered" in capsys.readouterr().err
    assert not (tmp_path / "report").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--smoothing", "nan"], "--smoothing must be between 0 and 1"),
        (["--resamples", "0"], "--resamples must be between"),
        (["--games", "maze"], "no runs on maze; found bigfish"),
        (["--names", "ppo"], "no runs named ppo; found apdac"),
    ],
)
def test_a_bad_flag_is_refused_before_anything_is_written(add, tmp_path, capsys, flags, message):
    add()
    assert main(["report", str(tmp_path), *flags]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "report").exists()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_earlier_releases_wrote_it(folder):
    names = [line.split()[0] for line in (folder / ".written").read_text().splitlines()]
    (folder / ".written").write_text("\n".join(names) + "\n")


SCORES = "tables/procgen-easy-200-levels-25M-steps-test-scores.tex"


@pytest.mark.usefixtures("drawings")
@pytest.mark.parametrize("earlier", ["no report", "a report", "an old report"])
@pytest.mark.parametrize("name", ["index.html", SCORES])
def test_a_file_that_the_user_wrote_or_edited_stays_as_it_is(add, tmp_path, capsys, earlier, name):
    add()
    folder = tmp_path / "report"
    if earlier != "no report":
        run(tmp_path)
    if earlier == "an old report":
        as_earlier_releases_wrote_it(folder)
        os.utime(folder / ".written", (0, 0) if name == SCORES else None)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("mine")
    before = contents(folder)
    assert [run(tmp_path), run(tmp_path)] == [0, 0]
    assert contents(folder) == before
    assert sorted(path.name for path in tmp_path.glob("report*")) == ["report", "report-2"]
    assert capsys.readouterr().out.endswith(f"Wrote {tmp_path / 'report-2/index.html'}\n")


@pytest.mark.usefixtures("drawings")
@pytest.mark.parametrize("name", ["report", "report/figures", "report/.written"])
def test_a_users_file_with_the_name_of_one_of_our_folders_or_lists_stays(add, tmp_path, name):
    add()
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert run(tmp_path) == 0
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.usefixtures("drawings")
@pytest.mark.parametrize("old", [False, True])
def test_a_report_of_any_release_is_refreshed_in_place_but_an_edit_is_not_deleted(
    add, tmp_path, old
):
    add()
    run(tmp_path)
    folder = tmp_path / "report"
    if old:
        as_earlier_releases_wrote_it(folder)
    (folder / SCORES).write_text("edited")
    os.utime(folder / SCORES, (2**32, 2**32))
    add(name="ppo", steps=1000)  # which renames every file
    run(tmp_path)
    assert "1k to 25M steps" in (folder / "index.html").read_text()
    assert {name for name in listing(folder) if "levels-25M" in name} == {SCORES}


@pytest.mark.usefixtures("drawings")
def test_only_the_answer_is_unfolded_and_no_table_holds_a_single_value(add, tmp_path):
    add()
    run(tmp_path)
    page = (tmp_path / "report/index.html").read_text()
    visible = re.sub(r"(?s)<details>.*?</details>", "", page)
    assert (visible.count("<table>"), visible.count("<img")) == (1, 1)
    assert "only one seed" in visible
    assert "<p>Game: bigfish; APDAC: 10.00</p>" in page  # the generalisation gap


@pytest.mark.usefixtures("drawings")
@pytest.mark.parametrize(
    "header",
    [
        {"origin": {"env": "marker:task"}},
        {"study": "gymnasium", "settings": {"env": "a", "gymnasium_id": "marker:Game-v0"}},
        {"study": "gymnasium", "settings": {"env": "marker:Game-v0"}},
    ],
)
def test_code_that_a_policy_names_runs_only_under_the_printed_command(
    add, tmp_path, capsys, monkeypatch, header
):
    seed = add("jaco", "april", under="my runs", attention_layers="8x5", record={"study": "april"})
    usual = {"study": "april", "seed": 0, "step": 1, "settings": {}, "network": {"kind": "control"}}
    write_policy(seed / "policy.safetensors", {}, usual | header)
    (tmp_path / "marker.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    assert run(tmp_path / "my runs") == 0
    assert not (tmp_path / "imported").exists()
    if "origin" in header:
        words = shlex.split(capsys.readouterr().err.splitlines()[-1])
        main(["report", *words[words.index(str(tmp_path / "my runs")) :]])
        sys.modules.pop("marker")
        assert (tmp_path / "imported").exists()
