"""Which clips a folder holds, in the order they are sampled, and a fingerprint of them."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxrl_apdac.base.interface import InputError
from jaxrl_apdac.base.paths import parse_path

_VIDEOS = ("mp4", "m4v", "mov", "avi", "mkv", "webm", "gif")
_PICTURES = ("jpg", "jpeg", "png")
_IGNORED = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_MASKS = re.compile(r"(^|/)(annotations?([-_ ][^/]*)?|masks?|gt|ground[-_ ]?truth)/", re.I)
_RESOLUTION = re.compile(r"[-_ .]?(?<![^\W_])(\d{3,4}p|\d{3,4}x\d{3,4}|full.resolution)(?![^\W_])")
_FLOW = re.compile(r"(optical|opt)?flows?[uvxy]?|tvl1|[uvxy]")
_FORMAT_WORDS = re.compile(r"rgb|depth|optical|(raw)?frames?|(jpeg)?images?|imgs?|jpegs?|videos?")
_CLIPS_HASHED, _BYTES_HASHED = 1024, 8192
_REMEMBER_ABOVE_FILES = 200


class Clip(NamedTuple):
    name: str
    """The path below the root, in composed Unicode, with `#` in place of frame numbers."""
    folder: str
    files: tuple[str, ...]
    """One video, or two or more pictures in playing order."""
    scene: str
    """A name that is equal for clips whose paths differ only in extension or resolution."""

    @property
    def is_video(self) -> bool:
        return len(self.files) == 1

    def paths(self) -> list[Path]:
        return [Path(self.folder, file) for file in self.files]


class Survey(NamedTuple):
    folder: Path
    fingerprint: str
    clips: tuple[Clip, ...]
    """The clips, shuffled by name. Further versions of any footage come after all first ones."""
    footage: dict[Clip, str]
    """For each clip, a name shared by all versions of its recording, such as its optical flow."""


_remembered: dict[Path, Survey] = {}


def survey(folder: Path) -> Survey:
    """List the clips without decoding them. A large folder is listed once in a process."""
    root = Path(os.path.realpath(parse_path(folder)))
    if root in _remembered:
        return _remembered[root]
    try:
        clips = _shuffled([clip for listing in _walk(root) for clip in _clips_in(*listing)])
    except OSError as error:
        raise InputError(
            f"--videos needs a folder that it can read. {error.filename}: {error.strerror}."
        ) from None
    if len(clips) < 2:
        held = f"only one clip, {clips[0].name!r}" if clips else "no clips"
        raise InputError(
            f"{folder} holds {held}. At least two are needed, so that one can be held out. A clip "
            f"is a video ({', '.join(_VIDEOS)}) or a folder of numbered JPEG or PNG frames."
        )
    footage = _footage(clips)
    found = Survey(root, _fingerprint(clips), _one_version_first(footage), footage)
    if sum(len(clip.files) for clip in clips) > _REMEMBER_ABOVE_FILES:
        _remembered[root] = found
    return found


def as_first_released(found: Survey) -> Survey:
    """The first release told versions of a recording only by their extension and resolution."""
    footage = {clip: clip.scene for clip in found.clips}
    return found._replace(clips=_shuffled(list(found.clips)), footage=footage)


def content_mark(clip: Clip) -> bytes:
    """Hash the size of each of a clip's files, and a few bytes of the first, middle and last."""
    paths = clip.paths()
    mark = hashlib.sha256(repr([_size(path) for path in paths]).encode())
    for path in dict.fromkeys((paths[0], paths[len(paths) // 2], paths[-1])):
        last_start = max(_size(path) - _BYTES_HASHED, 0)
        try:
            with path.open("rb") as file:
                for start in (0, last_start // 2, last_start):
                    mark.update(os.pread(file.fileno(), _BYTES_HASHED, start))
        except OSError:  # the decoder reports this file later
            mark.update(b"unreadable")
    return mark.digest()


def _walk(root: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Yield (path below the root, path, files) once per folder, by its real name if possible."""
    folders, links = deque([("", root)]), deque[tuple[str, Path]]()
    seen = set(root.parents)  # a link upwards would bring in the rest of the disk
    while folders or links:
        prefix, path = (folders or links).popleft()
        if (real := path.resolve()) in seen:
            continue
        seen.add(real)
        with os.scandir(path) as entries:
            visible = [e for e in entries if not e.name.startswith(".") and e.name not in _IGNORED]
        files = []
        for entry in sorted(visible, key=lambda entry: _composed(entry.name)):
            if entry.is_symlink() and not Path(entry).exists():
                files.append(entry.name)  # so that the decoder reports the broken link
            elif entry.is_dir():
                queue = links if entry.is_symlink() else folders
                queue.append((f"{prefix}{_composed(entry.name)}/", Path(entry)))
            elif entry.is_file():
                files.append(entry.name)
        yield prefix, str(path), files


def _clips_in(prefix: str, folder: str, files: list[str]) -> Iterator[Clip]:
    videos, pictures = set(), dict[str, str]()
    for file in files:
        stem, dot, extension = _composed(file).rpartition(".")
        if dot and extension.lower() in _VIDEOS:
            videos.add(stem)
            yield Clip(prefix + _composed(file), folder, (file,), _scene(prefix + stem))
        elif extension.lower() == "png" and _MASKS.search(prefix):
            continue
        elif extension.lower() in _PICTURES:
            pictures.setdefault(stem, file)  # prefer 7.jpg to a mask 7.png beside it
    by_pattern = defaultdict(list)
    for stem, file in pictures.items():
        numbers = [int(digits) for digits in re.findall(r"\d+", stem)]
        if numbers and stem not in videos:  # a picture named like a video is its thumbnail
            by_pattern[re.sub(r"\d+", "#", stem.casefold())].append((numbers, stem, file))
    sequences = {pattern: frames for pattern, frames in by_pattern.items() if len(frames) > 1}
    for pattern, frames in sequences.items():
        scene = _scene(prefix + pattern if len(sequences) > 1 else prefix)
        yield Clip(prefix + pattern, folder, tuple(file for *_, file in sorted(frames)), scene)


def _scene(name: str) -> str:
    return "/".join(filter(None, _RESOLUTION.sub("", name.casefold()).split("/")))


def _shuffled(clips: list[Clip]) -> tuple[Clip, ...]:
    """Order the clips by a hash. Stored runs fingerprint this order, so it must never change."""
    versions, sort_keys = Counter[str](), {}
    for clip in sorted(clips):
        sort_keys[clip] = (versions[clip.scene], hashlib.sha256(os.fsencode(clip.scene)).digest())
        versions[clip.scene] += 1
    return tuple(sorted(clips, key=sort_keys.__getitem__))


def _footage(clips: tuple[Clip, ...]) -> dict[Clip, str]:
    """Name each clip's recording. A folder's pictures share one, unless it is the only folder."""
    flat = len({clip.folder for clip in clips}) == 1

    def name(clip: Clip) -> str:
        words = _words(clip.scene if flat or clip.is_video else clip.name.rpartition("/")[0])
        return " ".join(w for w in words if not (_FLOW.fullmatch(w) or _FORMAT_WORDS.fullmatch(w)))

    return {clip: name(clip) for clip in clips}


def _words(name: str) -> list[str]:
    return re.findall(r"[^-_ ./#]+", _scene(name).replace("jpegs_256", "jpegs"))


def _one_version_first(footage: dict[Clip, str]) -> tuple[Clip, ...]:
    """Put one version of each recording first: the one whose name least suggests optical flow."""
    versions, sort_keys = Counter[str](), {}
    for clip in sorted(
        footage, key=lambda c: sum(bool(_FLOW.fullmatch(w)) for w in _words(c.name))
    ):
        sort_keys[clip] = versions[footage[clip]]
        versions[footage[clip]] += 1
    return tuple(sorted(footage, key=sort_keys.__getitem__))


def _fingerprint(clips: tuple[Clip, ...]) -> str:
    """Hash the names and sizes of all clips, and the content of those that a bank takes first."""
    digest = hashlib.sha256()
    for position, clip in enumerate(clips):
        size = _size(Path(clip.folder, clip.files[0]))
        digest.update(os.fsencode(f"{clip.name}\0{len(clip.files)}\0{size}\0"))
        if position < _CLIPS_HASHED:
            digest.update(content_mark(clip))
    return digest.hexdigest()[:16]


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return -1


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
