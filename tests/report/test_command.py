import re

import matplotlib
import pytest

from jaxrl_apdac.cli.main import main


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
