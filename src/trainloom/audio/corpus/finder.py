"""Finding the file that a listing names, though it may have been written on another system."""

import os
import re
import unicodedata
from pathlib import Path

from trainloom.audio.decode import is_audio

_USUAL_FOLDERS = ("wavs", "wav", "clips", "audio", "audios")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class AudioFinder:
    """Forgives backslashes, case, Unicode normal form, a missing extension and a moved corpus."""

    def __init__(self, listing: Path, home: Path | None = None) -> None:
        self._home = str(home or listing.parent)
        self._inside = [listing.stem, *_USUAL_FOLDERS]
        self._above = [str(folder) for folder in Path(self._home).absolute().parents[:3]]
        self._indexes: dict[str, dict[str, str | None]] = {}

    def __call__(self, name: str) -> str:
        """If there is no such file, the path as written, for the decoder to report."""
        for folder in (self._home, ""):
            if os.path.isfile(path := os.path.join(folder, name)):
                return path
        name = name.strip().replace("\0", "")
        slashed = name.replace("\\", "/")
        parts = [part for part in slashed.split("/") if part not in ("", ".")]
        tries, last = [(self._home, parts)], len(parts) - 1
        if _ABSOLUTE.match(slashed):  # the longest tail that exists beside the listing
            above = self._above[:1]
            tries = [("/", parts)]
            tries += [(top, parts[at:]) for top in (self._home, *above) for at in range(1, last)]
            if not any(self._index(self._home).get(_folded(part)) for part in parts[:-1]):
                tries.append((self._home, parts[last:]))  # else a namesake could be taken for it
        else:
            tries += [(self._home, [folder, *parts]) for folder in self._inside]
            tries += [(folder, parts) for folder in self._above if len(parts) > 1]
        found = (self._descend(folder, rest) for folder, rest in tries)
        return next(filter(None, found), os.path.join(self._home, name))

    def _descend(self, path: str, parts: list[str]) -> str | None:
        for part in parts:
            if not (real := part if part == ".." else self._index(path).get(_folded(part))):
                return None
            path = os.path.join(path, real)
        return path if os.path.isfile(path) else None

    def _index(self, folder: str) -> dict[str, str | None]:
        """Folded names, and audio files' stems. A name that two entries share finds neither."""
        if folder not in self._indexes:
            try:
                names = sorted(os.listdir(folder))
            except OSError:
                names = []
            index: dict[str, str | None] = {}
            for name in names:
                index[_folded(name)] = None if _folded(name) in index else name
            for name in sorted(filter(is_audio, names), key=_is_lossy):
                index.setdefault(_folded(os.path.splitext(name)[0]), index[_folded(name)])
            self._indexes[folder] = index
        return self._indexes[folder]


def _is_lossy(name: str) -> bool:
    return not name.lower().endswith((".wav", ".flac"))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
