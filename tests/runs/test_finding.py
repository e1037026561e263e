from jaxrl_apdac.runs.stored import search


def test_links_are_followed_and_every_folder_is_found_once_by_its_own_name(tmp_path):
    root = tmp_path / "runs"
    for seed in ("runs/game/b/seed-010", "runs/game/b/seed-002", "far/seed-000", "lone"):
        (tmp_path / seed).mkdir(parents=True)
        (tmp_path / seed / "run.json").touch()
    links = {
        "game/a": root / "game/b",
        "game/b/seed-003": tmp_path / "lone",
        "game/b/loop": root,
        "game/c": tmp_path / "far",
        "game/gone": tmp_path / "unmounted",
        "game/notes": tmp_path / "lone/run.json",
        "up": tmp_path,
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    seeds, skipped = search(root)
    names = ["b/seed-002", "b/seed-003", "b/seed-010", "c/seed-000"]
    assert seeds == [root / "game" / name for name in names]
    assert {path.name: reason for path, reason in skipped.items()} == {
        "a": "it is the same folder as game/b",
        "loop": "it is the same folder as .",
        "gone": "it cannot be opened: No such file or directory",
        "up": "it links to a folder that holds this one",
    }
