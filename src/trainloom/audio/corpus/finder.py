"""Finding the file that a listing names, though it may have been written on another system."""

import os
import re
import unicodedata
from pathlib import Path

from trainloom.audio.decode import is_audio
from trainloom.storage import watch

_COMMON_FOLDERS = ("wavs", "wav", "clips", "audio", "audios")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_PLACEHOLDER = re.compile(r"\$\w+|\$?\{\w+\}")  # SpeechBrain's $data_root and {data_root}


class AudioFinder:
    """Tolerates backslashes, case, Unicode normal form, a missing extension and a moved corpus."""

    def __init__(self, listing: Path, root: Path | None = None) -> None:
        self._root = str(root or listing.parent)
        self._subfolders = [listing.stem, *_COMMON_FOLDERS]
        self._ancestors = [str(folder) for folder in Path(self._root).absolute().parents[:3]]
        self._indexes: dict[str, dict[str, str | None]] = {}

    def __call__(self, name: str) -> str:
        """The file's path. If there is none, the path as written, for the decoder to report."""
        for folder in (self._root, ""):
            if os.path.isfile(path := os.path.join(folder, name)):
                return path
        name = name.strip().replace("\0", "")
        slashed = name.replace("\\", "/")
        parts = [part for part in slashed.split("/") if part not in ("", ".")]
        candidates = [(self._root, parts)]
        last = len(parts) - 1
        if _ABSOLUTE.match(slashed):  # the longest tail that exists beside the listing
            parent = self._ancestors[:1]
            candidates = [("/", parts)]
            candidates += [
                (top, parts[i:]) for top in (self._root, *parent) for i in range(1, last)
            ]
            if not any(self._index(self._root).get(_folded(part)) for part in parts[:-1]):
                # The bare name. If a folder of the path exists, it could match an unrelated file.
                candidates.append((self._root, parts[last:]))
        elif last > 0 and _PLACEHOLDER.fullmatch(parts[0]):
            candidates += [(folder, parts[1:]) for folder in (self._root, *self._ancestors)]
            candidates += [(self._root, [folder, *parts[1:]]) for folder in self._subfolders]
        else:
            candidates += [(self._root, [folder, *parts]) for folder in self._subfolders]
            candidates += [(folder, parts) for folder in self._ancestors if len(parts) > 1]
        matches = (self._descend(folder, rest) for folder, rest in candidates)
        if path := next(filter(None, matches), ""):
            return path
        watch.media(name)  # from another working directory, it may exist
        return os.path.join(self._root, name)

    def _descend(self, path: str, parts: list[str]) -> str | None:
        for part in parts:
            if not (real := part if part == ".." else self._index(path).get(_folded(part))):
                return None
            path = os.path.join(path, real)
        return path if os.path.isfile(path) else None

    def _index(self, folder: str) -> dict[str, str | None]:
        """Entries by case-folded name, and audio files by stem too. Ambiguous names map to None."""
        if folder not in self._indexes:
            watch.folder(folder)
            try:
                names = sorted(os.listdir(folder))
            except OSError:
                names = []
            index: dict[str, str | None] = {}
            for name in names:
                index[_folded(name)] = None if _folded(name) in index else name
            for name in sorted(filter(is_audio, names), key=_is_lossy):
                index.setdefault(_folded(os.path.splitext(name)[0]), index[_folded(name)])
            self._indexes[folder] = _unpadded(index) | index
        return self._indexes[folder]


def _unpadded(index: dict[str, str | None]) -> dict[str, str | None]:
    """Audio such as 007.wav under "7", as a spreadsheet rewrites its id."""
    by_number: dict[str, str | None] = {}
    for key, name in index.items():
        if key.isdecimal() and name and is_audio(name):
            number = key.lstrip("0") or "0"
            by_number[number] = None if number in by_number else name
    return by_number


def _is_lossy(name: str) -> bool:
    return not name.lower().endswith((".wav", ".flac"))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
