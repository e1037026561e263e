"""Keeps every clip that an Atari policy has trained on, in any run, out of its test sets."""

from functools import reduce
from pathlib import Path
from typing import NamedTuple

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.envs.videos.bank import (
    EDITION,
    FIRST_EDITION,
    Bank,
    Clips,
    cached_bank,
    open_bank,
    unseen,
)
from jaxrl_apdac.envs.videos.listing import Survey, survey
from jaxrl_apdac.runs.migrate import is_of_first_release
from jaxrl_apdac.runs.records import SettingValues

_EARLIER = "earlier_videos"
"""The setting that names the banks on which a fine-tuned run's sources have trained."""
_UNKNOWN = "unknown"


class _BankName(NamedTuple):
    fingerprint: str
    frames: int
    edition: str = EDITION

    @staticmethod
    def of_run(recorded: SettingValues) -> "_BankName":
        edition = FIRST_EDITION if is_of_first_release(recorded) else EDITION
        return _BankName(str(recorded["videos"]), int(recorded["video_frames"]), edition)

    @staticmethod
    def parse(text: str) -> "_BankName":
        fingerprint, frames, *edition = text.split("-")
        return _BankName(fingerprint, int(frames), EDITION if edition else FIRST_EDITION)

    def __str__(self) -> str:
        return f"{self.fingerprint}-{self.frames}{self.edition}"

    def open(self, folder: Survey | None) -> list[Bank]:
        """Return the banks that its run has trained on, own first, or none if that is not at hand.

        A run of the first release went on with the present edition if the second resumed it.
        """
        editions = list(dict.fromkeys((self.edition, EDITION)))
        if folder and folder.fingerprint == self.fingerprint:
            return [open_bank(folder, self.frames, edition=each) for each in editions]
        own, *later = (cached_bank(self.fingerprint, self.frames, edition=x) for x in editions)
        return [own, *filter(None, later)] if own else []


def bank_of_run(recorded: SettingValues, path: Path | None) -> Bank:
    """Return a run's clips, from their folder or else from the cache."""
    folder = survey(path) if path else None
    if folder and folder.fingerprint != recorded["videos"]:
        raise InputError(f"{path} holds other clips than this run was trained on")
    if not (banks := _BankName.of_run(recorded).open(folder)):
        raise InputError("this run's videos are not in the cache. Give their folder with --clips.")
    return _holding_out(banks)


def new_clips(recorded: SettingValues, folder: Survey, frames: int) -> Clips:
    """Return those clips of another folder that the run's policy has never trained on."""
    trained = _training_clips(_banks_behind(recorded), folder, "this policy")
    clips = reduce(unseen, trained, open_bank(folder, frames).everything())
    if not len(clips.starts):
        raise InputError(f"this policy has trained on every clip in {folder.folder}")
    return clips


def inherited_clips(videos: Path | None, frames: int, source: SettingValues) -> SettingValues:
    """Return what a fine-tuned run records of earlier clips. Refuse to hold out any of those."""
    earlier = _banks_behind(source)
    if videos:
        _check_held_out(survey(videos), frames, earlier)
    return {_EARLIER: ",".join(sorted(earlier))} if earlier else {}


def _banks_behind(recorded: SettingValues) -> set[str]:
    """Name the banks on which a run and its sources have trained."""
    names = {name for name in str(recorded.get(_EARLIER, "")).split(",") if name}
    if "videos" in recorded:
        names.add(str(_BankName.of_run(recorded)))
    if "init_from" in recorded and "frozen_updates" not in recorded:  # its release kept no record
        names.add(_UNKNOWN)
    return names


def _training_clips(names: set[str], folder: Survey, policy: str) -> list[Clips]:
    """Return the training clips of these banks. An error calls their owner `policy`."""
    if _UNKNOWN in names:
        raise InputError(
            f"{policy} comes from a fine-tuning that did not record which clips its source had "
            "trained on, so no clip is sure to be held out. Use that source."
        )
    trained = []
    for name in sorted(map(_BankName.parse, names)):
        if not (banks := name.open(folder)):
            raise InputError(
                f"{policy} has trained on other clips ({name.fingerprint}), which are not in the "
                "cache, so they cannot be kept out of the test set. Put them back with "
                "`jaxrl-apdac evaluate RUN --clips FOLDER` on the run that had them."
            )
        trained += [bank.train for bank in banks]
    return trained


def _check_held_out(folder: Survey, frames: int, earlier: set[str]) -> None:
    own = _BankName(folder.fingerprint, frames)
    for trained in _training_clips(earlier - {str(own)}, folder, "the policy of --init-from"):
        test = _holding_out(own.open(folder)).test
        if len(unseen(test, trained).starts) < len(test.starts):
            raise InputError(
                f"the policy of --init-from has trained on clips that {folder.folder} holds out "
                "for the test set. Give --videos a folder with none of the earlier clips."
            )


def _holding_out(banks: list[Bank]) -> Bank:
    """Return the first bank, without those of its test clips that any of the banks trains on."""
    train, test = banks[0]
    for bank in banks:
        test = unseen(test, bank.train)
    if not len(test.starts):
        raise InputError(
            "no clip can be held out, since each is a copy of one that is trained on, by its name "
            "or by its frames. Add clips of other footage, under other names."
        )
    return Bank(train, test)
