"""Finding the recording that an annotation file describes, though its links may be stale."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from trainloom.audio.corpus.annotations.document import Document
from trainloom.audio.corpus.clip import BadRow
from trainloom.audio.decode import AUDIO_EXTENSION, is_audio
from trainloom.errors import abridge
from trainloom.storage import watch

_VIDEO = r"\.(?i:mov|m4v|mkv|avi|mpg|mpeg|wmv|mts)"
MEDIA_EXTENSION = re.compile(rf"{AUDIO_EXTENSION.pattern}|{_VIDEO}\b")
_VIDEO_SUFFIX = re.compile(rf"{_VIDEO}\Z")
_NAME_SUFFIX = re.compile(
    r"(?i)([_ -]+(labels?|subs|subtitles|captions|transcri\w*|annot\w*|export|[a-z]{2}))?(\.\D.*)?"
)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio's


class Recording(NamedTuple):
    path: Path
    offset: float = 0.0
    suffix: str = ""  # what the annotation file's name adds to the recording's, such as "en"
    guessed: bool = False


def is_media(name: str) -> bool:
    return is_audio(name) or _VIDEO_SUFFIX.search(name) is not None


def recording_key(path: Path) -> tuple[str, str]:
    """The same for a video and the audio that was extracted beside it."""
    return os.path.abspath(path.parent), _folded(path.stem)


class MediaIndex:
    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = sorted(paths, key=_preference)
        self._by_stem: dict[str, dict[Path, list[Path]]] = defaultdict(dict)
        self._by_folder: dict[Path, dict[str, Path]] = defaultdict(dict)
        for path in self.paths:
            stem = _folded(path.stem)
            self._by_folder[path.parent].setdefault(stem, path)
            for key in dict.fromkeys((stem, _as_uploaded(stem))):
                self._by_stem[key].setdefault(path.parent, []).append(path)

    def find(self, document: Document, alone: bool) -> Recording:
        """By the document's links, else by its name. Raises BadRow if there is none.

        A document that is `alone` in its folder with one recording may have any name.
        """
        for link in document.links:
            if path := self._linked(document, link.url):
                return Recording(path, link.offset)
        offset = document.links[0].offset if document.links else 0.0
        if not document.task and (recording := self.named_like(document.path)):
            return recording._replace(offset=offset)
        if document.links:
            names = abridge(dict.fromkeys(Path(_as_path(link.url)).name for link in document.links))
            raise BadRow(f"its recording {names} is missing. Put it beside {document.path.name}.")
        if alone and len(beside := self._by_folder.get(document.path.parent, {})) == 1:
            return Recording(next(iter(beside.values())), guessed=True)
        raise BadRow(f"it has no recording. Put {document.path.stem}.wav beside it.")

    def named_like(self, annotation: Path) -> Recording | None:
        """talk.wav for talk.srt, talk.wav.srt, talk.en.srt or talk_labels.txt."""
        stem = annotation.stem
        cuts = [match.start() for match in re.finditer(r"[._ -]", stem)]
        for cut in [len(stem), *reversed(cuts)]:
            rest = stem[cut:]
            if not _NAME_SUFFIX.fullmatch(rest):  # talk_part2 is another recording than talk
                continue
            if path := self._nearest(annotation, stem[:cut], ""):
                return Recording(path, suffix=MEDIA_EXTENSION.sub("", rest).strip("._ -"))
        return None

    def _linked(self, document: Document, url: str) -> Path | None:
        folder = document.path.parent
        for spelling in dict.fromkeys((_as_path(url), unquote(_as_path(url)))):
            written = Path(spelling)
            exact = Path(os.path.normpath(folder / written))
            watch.file(exact)
            exists = is_media(exact.name) and os.path.isfile(exact)
            if exists and is_audio(exact.name) and not written.is_absolute():
                return exact
            for stem in dict.fromkeys((written.stem, _UPLOAD_PREFIX.sub("", written.stem))):
                if path := self._nearest(document.path, stem, spelling):
                    return path
            if exists:
                return exact
        return None

    def _nearest(self, annotation: Path, stem: str, link: str) -> Path | None:
        """Among recordings of one name, the one whose folder is most like the annotation's."""
        by_folder = self._by_stem.get(_folded(stem), {})
        if not (paths := by_folder.get(annotation.parent)):
            hints = {*annotation.parent.parts, *Path(link).parent.parts}
            scores = {
                folder: len(hints.intersection(folder.parts))
                for folder in by_folder
                if not os.path.exists(folder / annotation.name)  # it has its own annotation
            }
            best_score = max(scores.values(), default=0)
            folders = [folder for folder, score in scores.items() if score == best_score]
            if len(folders) > 1:
                choices = abridge(str(by_folder[folder][0]) for folder in folders)
                raise BadRow(f"its recording could be any of {choices}. Put it beside that one.")
            if not folders:
                return None
            paths = by_folder[folders[0]]
        named = (path for path in paths if _folded(path.name) == _folded(Path(link).name))
        return next((path for path in named if is_audio(path.name)), paths[0])


def media_beside(folder: Path) -> Iterator[Path]:
    """Recordings outside a folder of annotations: just above it, or in a folder such as ../wav."""
    parent = Path(os.path.normpath(folder / os.pardir))
    for entry in _entries(parent):
        if re.fullmatch(r"(?i)wavs?|audios?|media|recordings?|sounds?|videos?|clips", entry.name):
            yield from (path for path in _entries(entry) if is_media(path.name))
        elif is_media(entry.name):
            yield entry


def _entries(folder: Path) -> list[Path]:
    watch.folder(folder)
    try:
        return [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError:
        return []


def _as_path(url: str) -> str:
    path = url.strip().replace("\\", "/").replace("\0", "")
    path = re.sub(r"^.*?/data/local-files/?\?d=|^file:(//(localhost)?(?=/))?", "", path)
    return path.partition("?")[0] if "://" in path else path


def _as_uploaded(stem: str) -> str:
    """Label Studio replaces the spaces of an uploaded file's name, and drops its punctuation."""
    return re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))


def _preference(path: Path) -> tuple[bool, bool, Path]:
    return path.suffix.lower() not in (".wav", ".flac"), not is_audio(path.name), path


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
