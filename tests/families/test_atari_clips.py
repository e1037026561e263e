"""No clip that a policy has trained on is in its test set. A clip is known by its one grey."""

import numpy as np
import pytest

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.videos.listing import survey
from jaxrl_apdac.families.april.atari import AtariGames
from jaxrl_apdac.families.april.atari_settings import ATARI, BackgroundConfig
from jaxrl_apdac.families.april.clips import bank_of_run, inherited_clips, new_clips
from tests.clips import flat, write_pictures, write_video


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def clips(folder, greys):
    for name, grey in greys.items():
        write_pictures(folder / name, flat([grey] * 2), "{}.png")
    return folder


def run_on(folder, source=None):
    """The recorded settings of a run on these clips, or on noise if there are none."""
    recorded = ATARI.resolve("pong", videos=folder).recorded
    if source is None:
        return recorded
    inherited = inherited_clips(folder, BackgroundConfig.video_frames, source)
    return recorded | inherited | {"init_from": "a digest"}


def split(recorded, folder=None):
    bank = bank_of_run(recorded, folder)
    return [{int(part.frames[start, 0, 0]) for start in part.starts} for part in bank]


def of_the_first_release(recorded):
    return {name: value for name, value in recorded.items() if name != "return_steps"}


def test_a_chain_of_fine_tunings_is_refused_exactly_when_it_would_test_a_trained_clip(tmp_path):
    random, outcomes = np.random.default_rng(0), set()
    source, trained = run_on(None), set()
    for number in range(16):
        greys = 10 * random.choice(24, 3, replace=False)
        folder = clips(tmp_path / str(number), {f"clip{number}-{grey}": grey for grey in greys})
        train, test = split(run_on(folder), folder)
        outcomes.add(bool(test & trained))
        if test & trained:
            with pytest.raises(InputError, match="holds out for the test set"):
                run_on(folder, source)
        else:  # A link without clips must pass the earlier ones on.
            source, trained = run_on(None, run_on(folder, source)), trained | train
    assert outcomes == {False, True}


def test_the_video_set_lacks_exactly_what_the_run_or_its_source_has_trained_on(tmp_path):
    def video(recorded, folder):
        kept = new_clips(recorded, survey(folder), BackgroundConfig.video_frames)
        return {int(kept.frames[start, 0, 0]) for start in kept.starts}

    first = clips(tmp_path / "first", {"bear": 10, "camel": 20, "cow": 30})
    second = clips(tmp_path / "second", {"dog": 40, "goat": 50})
    greys = set(range(10, 80, 10))
    renamed = clips(tmp_path / "renamed", {f"clip{grey}": grey for grey in greys})
    trained_first, _ = split(source := run_on(first), first)
    trained_second, _ = split(tuned := run_on(second, source), second)
    assert video(run_on(None), renamed) == greys
    assert video(source, renamed) == greys - trained_first
    assert video(tuned, renamed) == greys - trained_first - trained_second
    copies = clips(tmp_path / "copies", {f"copy{grey}": grey for grey in trained_first})
    with pytest.raises(InputError, match="trained on every clip"):
        video(tuned, copies)


def test_the_same_clips_need_no_cache_and_others_say_how_to_restore_it(tmp_path):
    first = clips(tmp_path / "first", {"bear": 10, "camel": 20})
    second, source = clips(tmp_path / "second", {"bear": 30, "camel": 40}), run_on(first)
    run_on(first, source)
    with pytest.raises(InputError, match=r"not in the cache.*--clips"):
        run_on(second, source)
    split(source, first)  # as `evaluate --clips` does
    run_on(second, source)


def test_a_fine_tuning_of_an_earlier_release_vouches_for_no_clips(tmp_path):
    source = {"init_from": "a digest", "return_steps": 1}
    with pytest.raises(InputError, match="did not record which clips"):
        run_on(clips(tmp_path / "clips", {"bear": 10, "camel": 20}), run_on(None, source))


def test_a_copy_in_another_encoding_and_under_another_name_is_not_held_out(tmp_path):
    folder = clips(tmp_path / "clips", {"bear": 100})
    write_video(folder / "camel.mp4", flat([100] * 5))
    with pytest.raises(InputError, match="no clip can be held out"):
        split(run_on(folder), folder)


def test_a_run_of_the_first_release_keeps_its_split_and_lends_it_to_no_other(tmp_path):
    names = [f"{kind}/{animal}" for kind in ("rgb", "flow") for animal in "abcdefghij"]
    folder = clips(tmp_path / "clips", {name: 10 * i for i, name in enumerate(names)})
    new = run_on(folder)
    old = of_the_first_release(new)
    (old_train, old_test), (new_train, new_test) = split(old, folder), split(new, folder)
    assert old_train & new_test
    assert old_test
    assert not old_test & (old_train | new_train)
    with pytest.raises(InputError, match="holds out for the test set"):
        run_on(folder, old)
    next((tmp_path / "cache").rglob("*-2.bank")).unlink()
    assert split(old)[0] == old_train
    with pytest.raises(InputError, match="not in the cache"):
        split(new)


@pytest.mark.parametrize("algo", ["april", "baseline"])
def test_strong_trains_behind_clutter_and_is_scored_without(tmp_path, algo):
    folder = clips(tmp_path / "clips", {"dark": 30, "light": 200})
    games = AtariGames.for_training(ATARI.resolve("pong", algo, preset="strong", videos=folder))

    def share_of_flat_courts(env):
        courts = np.asarray(env.reset().obs["image"])[:, 20:70, 20:35]
        return np.mean(np.ptp(courts, axis=(1, 2, 3)) == 0)

    streams = np.arange(16, dtype=np.int32)
    assert 0.2 < share_of_flat_courts(games.training(streams)) < 0.8
    for name in ("train", "test"):
        assert share_of_flat_courts(games.evaluation(name, ("image",))(streams)) == 1
