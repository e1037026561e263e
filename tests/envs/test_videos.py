import errno
import os
import resource
import shutil
import sys
import tempfile
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.videos import bank as sampling
from jaxrl_apdac.envs.videos.bank import cached_bank, open_bank
from jaxrl_apdac.envs.videos.listing import survey
from tests.clips import CODECS, flat, write_clips, write_pictures, write_sound, write_video


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "jaxrl_apdac" / "videos"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "videos").mkdir()
    return tmp_path / "videos"


@pytest.fixture
def decoded(monkeypatch):
    """The name of a clip for each frame decoded from it."""
    names, decode = [], sampling.decode

    def counting(clip, most, form):
        for frame in decode(clip, most, form):
            names.append(clip.name)
            yield frame

    monkeypatch.setattr(sampling, "decode", counting)
    return names


def levels(*sets):
    """Each clip's grey levels, to the nearest ten."""
    return sorted(
        [round(frame.mean() / 10) * 10 for frame in clips.frames[start : start + length]]
        for clips in sets
        for start, length in zip(clips.starts, clips.lengths, strict=True)
    )


def names(folder):
    return sorted(clip.name for clip in survey(folder).clips)


def test_every_format_size_and_odd_name_gives_its_frames(folder, monkeypatch):
    stems = ["a:b", "100%d", "été à [Nice]", "deep/er/-x", "concat:a|b", os.fsdecode(b"caf\xe9")]
    for place, (stem, extension) in enumerate(zip(stems, CODECS, strict=True)):
        frames = flat([40 * place + 10, 40 * place + 30], 16 + 64 * place, 160)
        write_video(folder / (stem + extension.upper()), frames)
    monkeypatch.chdir(folder)
    bank = open_bank(survey(Path()), 100)
    assert levels(*bank) == [[40 * place + 10, 40 * place + 30] for place in range(6)]
    assert len(bank.test.starts) == 1
    assert bank.train.frames.shape == (12, 210, 160)
    assert not bank.train.frames.flags.writeable


def test_numbered_frames_play_in_order_whatever_their_size_or_depth(folder):
    write_pictures(folder / "a", [flat([10 * n], 20 + n, 50 - n)[0] for n in range(12)], "{}.JPG")
    deep = [np.full((8, 8), 257 * level, np.uint16) for level in (150, 160)]
    write_pictures(folder / "b", deep, "frame_{:03}.png")
    write_pictures(folder / "a", flat([250]), "3 copy.jpg")
    assert levels(*open_bank(survey(folder), 100)) == [list(range(0, 120, 10)), [150, 160]]


def test_rotated_videos_and_photographs_come_upright(folder):
    stored = np.zeros((32, 64), np.uint8)
    stored[:, :32] = 200  # a quarter turn clockwise takes the left to the top
    write_video(folder / "phone.mov", [stored], rotation=-90)
    exif = Image.Exif()
    exif[0x0112] = 6
    for number in range(2):
        Image.fromarray(stored).save(folder / f"{number}.jpg", exif=exif)
    frames = open_bank(survey(folder), 10).train.frames
    assert len(frames) == 3
    assert frames[:, :95].min() > 180
    assert frames[:, 115:].max() < 20


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_video_is_turned_and_then_mirrored_as_its_display_matrix_says(folder, turns, mirror):
    corners = np.uint8([[20, 90], [160, 230]])
    for name in "ab":
        write_video(
            folder / f"{name}.mp4", [corners.repeat(32, 0).repeat(16, 1)], 90 * turns, mirror
        )
    shown = open_bank(survey(folder), 2).train.frames[0, 50::100, 40::80]
    turned = np.rot90(corners, turns)
    np.testing.assert_allclose(shown, np.fliplr(turned) if mirror else turned, atol=5)


def test_a_title_that_is_not_utf_8_does_no_harm(folder):
    for name, level in {"a.avi": 50, "b.avi": 100}.items():
        data = write_video(folder / name, flat([level])).read_bytes()
        (folder / name).write_bytes(data.replace(b"ISFT", b"INAM").replace(b"Lavf", b"caf\xe9"))
    assert levels(*open_bank(survey(folder), 10)) == [[50], [100]]


def test_strays_and_links_add_no_clips_and_leave_the_fingerprint(folder, tmp_path):
    write_clips(folder / "real", 2)
    (folder / "linked").symlink_to(write_clips(tmp_path / "elsewhere", 1))
    before = survey(folder)
    for stray in ("._clip-0.mp4", "notes.txt", "mp4", "__MACOSX/a.mp4", ".trash/a.mp4"):
        (folder / stray).parent.mkdir(exist_ok=True)
        (folder / stray).write_text("stray")
    for name in ("cover.jpg", "clip-0.jpg", "clip-1.jpg"):
        write_pictures(folder / "real", flat([0]), name)
    write_clips(tmp_path / "private", 1)
    for name, target in {"alias": "real", "real/loop": "..", "up": "..", "self": "self"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.mp4")
    assert names(folder) == ["linked/clip-0.mp4", "real/clip-0.mp4", "real/clip-1.mp4"]
    assert survey(folder) == before


def test_davis_masks_are_left_out_and_no_scene_is_in_both_sets(folder):
    for scene in range(1, 8):
        for size, side in {"480p": 16, "1080p": 32, "Full-Resolution": 48}.items():
            frames = flat([20 * scene] * 2, side, side)
            write_pictures(folder / "JPEGImages" / size / f"s{scene}", frames, "{:05}.jpg")
        write_pictures(folder / "Annotations/480p" / f"s{scene}", flat([250] * 2), "{:05}.png")
    for frames in (2, 1000):
        train, test = ({clip[0] for clip in levels(c)} for c in open_bank(survey(folder), frames))
        assert train
        assert test
        assert not train & test
        shutil.copytree(folder / "JPEGImages/480p", folder / f"copy {frames}")
    assert train | test == set(range(20, 160, 20))


@pytest.mark.parametrize(
    "layout",
    [
        ("video{}/img_#.jpg", "video{}/x_#.jpg", "video{}/y_#.jpg"),
        ("{}/left#.jpg", "{}/flow_x_#.jpg", "{}/right_flow#.png"),
        ("s{}/RGB/#.jpg", "s{}/flow/x/#.jpg", "s{}/Optical Flow/y/#.jpg"),
        ("jpegs_256/v_s{}/frame#.jpg", "tvl1_flow/u/v_s{}/frame#.jpg", "tvl1_flow/v/v_s{}/#.jpg"),
        ("videos/s{}.avi", "rawframes/s{}/flow_x_#.jpg", "videos/s{}_flow.mp4"),
        ("NAME_#.jpg", "NAME_flow_x_#.jpg", "NAME_flow_y_#.jpg"),
    ],
)
def test_a_recording_and_its_optical_flow_are_one_scene_and_the_flow_comes_last(folder, layout):
    for number, animal in enumerate(["bear", "camel", "dog", "elk", "fox"]):
        for kind, pattern in enumerate(layout):
            path = folder / pattern.format(number).replace("NAME", animal)
            frames = flat([50 * number + 10 * kind + 10] * 2)
            if "#" in pattern:
                write_pictures(path.parent, frames, path.name.replace("#", "{}"))
            else:
                write_video(path, frames)
    train, test = ([clip[0] for clip in levels(c)] for c in open_bank(survey(folder), 100))
    assert (len(train), np.diff(test).tolist(), test[0] % 50) == (12, [10, 10], 10)
    assert levels(*open_bank(survey(folder), 5)) == [[10], [60], [110], [160], [210]]


def test_the_fingerprint_that_stored_runs_hold_has_not_changed(folder):
    for name in ("a/img_", "a/x_", "rgb/b/", "flow/b/", "JPEGImages/480p/c/", "d/"):
        for number in range(2):
            (path := folder / f"{name}{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(name)
    assert survey(folder).fingerprint == "9c8f4bb5b19f7a08"


def test_copies_of_one_scene_are_never_split(folder):
    shutil.copy(write_video(folder / "a.mp4", flat([50])), folder / "b.mp4")
    assert [levels(clips) for clips in open_bank(survey(folder), 10)] == [[[50], [50]], []]


def test_damaged_clips_are_named_and_named_again_from_the_cache(folder, capsys, decoded):
    write_clips(folder, 2)
    (folder / "empty.mp4").touch()
    (folder / "text.webm").write_text("version https://git-lfs\n")
    (folder / "gone.mp4").symlink_to("nowhere")
    write_sound(folder / "sound.mp4")
    write_pictures(folder / "frames", flat([10] * 4))
    (folder / "frames/2.jpg").write_bytes((folder / "frames/2.jpg").read_bytes()[:200])
    noise = list(np.random.default_rng(0).integers(0, 256, (20, 64, 64), np.uint8))
    whole = write_video(folder / "cut.avi", noise).read_bytes()
    (folder / "cut.avi").write_bytes(whole[: len(whole) // 2])
    for _ in range(2):
        open_bank(survey(folder), 1000)
        said = capsys.readouterr().err
        for name in ("empty.mp4", "text.webm", "gone.mp4", "sound.mp4"):
            assert said.count(f"skipped {name!r}") == 1
        assert "kept only 2 frames of 'frames/#': '2.jpg'" in said
        assert f"kept only {decoded.count('cut.avi')} frames of 'cut.avi'" in said
    assert 0 < decoded.count("cut.avi") < 20
    assert decoded.count("clip-0.mp4") == 8


def test_a_playlist_in_disguise_opens_no_other_file(folder, monkeypatch, capsys):
    write_video(folder / "private.mkv", flat([250] * 3)).rename(folder / "private")
    (write_clips(folder, 2) / "list.mp4").write_text("ffconcat version 1.0\nfile private\n")
    monkeypatch.chdir(folder)
    with av.open("list.mp4") as unguarded:
        assert len(list(unguarded.decode())) == 3
    assert len(open_bank(survey(folder), 100).train.frames) == 16
    assert "skipped 'list.mp4'" in capsys.readouterr().err


def test_folders_without_two_good_clips_are_refused(folder, cache):
    def refusal(path):
        with pytest.raises(InputError) as error:
            open_bank(survey(path), 10)
        return str(error.value)

    assert "No such file" in refusal(folder / "missing")
    assert "user who is not known" in refusal(Path("~nosuchuser/clips"))
    assert "holds no clips" in refusal(folder)
    assert "only one clip, 'clip-0.mp4'" in refusal(write_clips(folder, 1))
    assert "Not a directory" in refusal(folder / "clip-0.mp4")
    assert not cache.exists()
    (folder / "bad.mp4").write_text("bad")
    assert "1 of the 2 clips" in refusal(folder)
    assert [path.suffix for path in cache.iterdir()] == [".lock"]


def test_pyav_is_needed_only_to_decode_videos(folder, monkeypatch):
    found = survey(write_clips(folder / "films"))
    open_bank(found, 10)
    for name, level in {"a": 10, "b": 20}.items():
        write_pictures(folder / "frames" / name, flat([level] * 2))
    monkeypatch.setitem(sys.modules, "av", None)
    assert len(open_bank(found, 10).train.frames) == 10
    assert len(open_bank(survey(folder / "frames"), 10).train.frames) == 4
    with pytest.raises(InputError, match="pip install av"):
        open_bank(found, 11)


def test_the_fingerprint_follows_the_clips_and_not_their_place(folder, tmp_path):
    clip = write_video(write_clips(folder) / "é" / "é.mp4", flat([0]))
    first, copy = survey(folder).fingerprint, shutil.copytree(folder, tmp_path / "copy")
    apart = unicodedata.normalize("NFD", "é")
    os.utime((copy / "é/é.mp4").rename(copy / f"é/{apart}.mp4"), (0, 0))
    (copy / "é").rename(copy / apart)
    assert survey(copy).fingerprint == first
    seen = {first}
    for change in (
        lambda: clip.write_bytes(clip.read_bytes()[::-1]),
        clip.unlink,
        lambda: write_pictures(folder / "more", flat([0, 0, 0, 0])),
        lambda: write_pictures(folder / "more", flat([0], 99, 99), "1.jpg"),
        (folder / "more/3.jpg").unlink,
    ):
        change()
        assert survey(folder).fingerprint not in seen
        seen.add(survey(folder).fingerprint)


@given(st.lists(st.integers(2, 6), min_size=2, max_size=8), st.integers(2, 40))
def test_a_bank_keeps_its_limit_and_its_sets_apart(lengths, most):
    with tempfile.TemporaryDirectory() as folder:
        for clip, length in enumerate(lengths):
            write_pictures(Path(folder, str(clip)), flat([10 * clip] * length, 4, 4))
        bank = open_bank(survey(Path(folder)), most)
    kept = levels(*bank)
    assert sum(map(len, kept)) == len(bank.train.frames) <= most
    assert len({clip[0] for clip in kept}) == len(kept) >= min(len(lengths), most // 2)
    assert all(len(set(clip)) == 1 and len(clip) <= lengths[clip[0] // 10] for clip in kept)
    assert 1 <= len(bank.test.starts) <= len(bank.train.starts)


def test_jobs_that_ask_at_once_decode_once(folder, decoded):
    found = survey(write_clips(folder))
    with ThreadPoolExecutor(4) as jobs:
        banks = list(jobs.map(open_bank, [found] * 4, [100] * 4))
    shutil.rmtree(folder)
    banks.append(cached_bank(found.fingerprint, 100))
    assert len(decoded) == 24
    assert all(levels(bank.test) == levels(banks[0].test) for bank in banks)
    assert cached_bank(found.fingerprint, 99) is None


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda b: b[:-1], lambda b: b[:999] + b"\xff" + b[1000:]]
)
def test_a_damaged_cache_is_rebuilt(folder, cache, damage):
    found = survey(write_clips(folder))
    open_bank(found, 10)
    (path,) = cache.glob("*.bank")
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    path.with_suffix(".partial").write_bytes(whole * 2)
    assert cached_bank(found.fingerprint, 10) is None
    open_bank(found, 10)
    assert path.read_bytes() == whole
    assert not path.with_suffix(".partial").exists()


def test_a_failed_write_blames_the_disk_and_leaves_nothing(folder, cache, capsys):
    found, limits = survey(write_clips(folder)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"{os.strerror(errno.EFBIG)}.*XDG_CACHE_HOME"):
            open_bank(found, 100)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "warning" not in capsys.readouterr().err
    assert [path.suffix for path in cache.iterdir()] == [".lock"]


@pytest.mark.slow
def test_a_hundred_thousand_clips_are_sampled(folder, tmp_path, decoded):
    sources = sorted(write_clips(tmp_path / "sources", 10, frames=30).iterdir())
    for label in range(100):
        (folder / f"class {label}").mkdir()
        for clip in range(1000):
            os.link(sources[clip % 10], f"{folder}/class {label}/{clip}.mp4")
    found = survey(folder)
    assert len(found.clips) == 100_000
    assert survey(folder) is found
    bank = open_bank(found, 400)
    assert len(decoded) == len(bank.train.frames) == 400
    assert len(set(decoded)) == 20
    assert len({name.split("/")[0] for name in decoded}) > 10
    shutil.rmtree(folder)
