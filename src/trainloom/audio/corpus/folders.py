"""Layouts that keep transcripts in many small files."""

import contextlib
import os
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus.clip import Clip, Rows, lines_of, numbered_lines
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.corpus.kspon import HANGUL, has_markup, without_markup
from trainloom.audio.decode import is_audio
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError

_ENDINGS = (".txt", ".normalized.txt", ".lab")  # after the audio file's stem, or its whole name


def read_librispeech(listing: Path, config: CorpusConfig) -> Rows:
    """One chapter's `SPEAKER-CHAPTER.trans.txt`."""
    find = AudioFinder(listing)
    for row, line in numbered_lines(listing, config):
        name, *text = line.split(maxsplit=1)
        yield Clip(find(name), "".join(text), row, speaker=name.split("-")[0])


def pair_up(names: Iterable[str]) -> dict[str, str | None]:
    """Each audio file of a folder, with the name of the transcript beside it."""
    known = {unicodedata.normalize("NFC", name).lower(): name for name in names}
    pairs = {}
    for key, name in sorted(known.items()):
        if is_audio(name) and not name.startswith("."):
            tries = (stem + end for stem in (os.path.splitext(key)[0], key) for end in _ENDINGS)
            pairs[name] = next(filter(None, map(known.get, tries)), None)
    return pairs


def read_beside(speaker: str, folder: Path, config: CorpusConfig) -> Rows:
    for audio, text in pair_up(os.listdir(folder)).items():
        if config.text_column == NO_TEXT:
            yield Clip(str(folder / audio), "", str(folder), speaker=speaker)
        elif text:
            row = _transcribed(str(folder / audio), folder / text, config)
            yield replace(row, speaker=speaker) if isinstance(row, Clip) else row
        else:
            cure = f"Write what is said in {Path(audio).stem}.txt."
            yield Skipped(str(folder / audio), f"no transcript lies beside it. {cure}")


def read_kazakh(listing: Path, config: CorpusConfig) -> Rows:
    """`Meta/SPLIT.csv` of the Kazakh Speech Corpus, whose rows start with an id."""
    root = listing.absolute().parent.parent
    audio, text = (AudioFinder(listing, root / name) for name in ("Audios", "Transcriptions"))
    for at, (_, line) in enumerate(numbered_lines(listing, config)):
        name = line.replace(",", " ").split()[0]
        if at or os.path.isfile(audio(name)):  # else it is the header
            yield _transcribed(audio(name), Path(text(f"{name}.txt")), config)


def _transcribed(audio: str, transcript: Path, config: CorpusConfig) -> Clip | Skipped:
    from_ai_hub = audio.lower().endswith(".pcm")
    try:
        text = (_korean if from_ai_hub else _whole)(transcript, config)
    except TrainloomError as error:
        return Skipped(audio, str(error))
    text = without_markup(text, config) if from_ai_hub or has_markup(text) else text.strip()
    return Clip(audio, text, str(transcript))


def _whole(transcript: Path, config: CorpusConfig) -> str:
    return " ".join(lines_of(transcript, config))


def _korean(transcript: Path, config: CorpusConfig) -> str:
    """CP949, unless it is Unicode. A few syllables of CP949 also decode as UTF-8, to no Hangul."""
    with contextlib.suppress(TrainloomError):
        if HANGUL.search(text := _whole(transcript, config)) or len(text) > 12:
            return text
    return _whole(transcript, replace(config, encoding=config.encoding or "cp949"))
