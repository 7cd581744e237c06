"""Layouts that keep transcripts in many small files."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus.clip import Clip, Rows, numbered_lines, read_listing_lines
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.corpus.kspon import as_hangul, has_markup, without_markup
from trainloom.audio.decode import is_audio
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError

# After the audio file's stem, or its whole name.
_TRANSCRIPT_SUFFIXES = (".txt", ".normalized.txt", ".lab")
_TIMIT_SPAN = re.compile(r"\A0 \d{4,6} (?=\W?[A-Z])")  # the first and last sample


def read_librispeech(listing: Path, config: CorpusConfig) -> Rows:
    """One chapter's `SPEAKER-CHAPTER.trans.txt`."""
    find = AudioFinder(listing)
    for row, line in numbered_lines(listing, config):
        name, *text = line.split(maxsplit=1)
        yield Clip(find(name), "".join(text), row, speaker=name.split("-")[0])


def pair_transcripts(names: Iterable[str]) -> dict[str, str | None]:
    """Each audio file of a folder, with the name of the transcript beside it."""
    known = {unicodedata.normalize("NFC", name).lower(): name for name in names}
    pairs = {}
    for key, name in sorted(known.items()):
        if is_audio(name) and not name.startswith("."):
            candidates = (
                stem + suffix
                for stem in (os.path.splitext(key)[0], key)
                for suffix in _TRANSCRIPT_SUFFIXES
            )
            pairs[name] = next(filter(None, map(known.get, candidates)), None)
    return pairs


def read_sidecars(speaker: str, folder: Path, config: CorpusConfig) -> Rows:
    for audio, text in pair_transcripts(os.listdir(folder)).items():
        if config.text_column == NO_TEXT:
            yield Clip(str(folder / audio), "", str(folder), speaker=speaker)
        elif text:
            row = clip_with_transcript(str(folder / audio), folder / text, config)
            yield replace(row, speaker=speaker) if isinstance(row, Clip) else row
        else:
            advice = f"Write what is said in {Path(audio).stem}.txt."
            yield Skipped(str(folder / audio), f"it has no transcript file. {advice}")


def read_kazakh(listing: Path, config: CorpusConfig) -> Rows:
    """`Meta/SPLIT.csv` of the Kazakh Speech Corpus, whose rows start with an id."""
    root = listing.absolute().parent.parent
    find_audio, find_text = (
        AudioFinder(listing, root / name) for name in ("Audios", "Transcriptions")
    )
    for index, (_, line) in enumerate(numbered_lines(listing, config)):
        name = line.replace(",", " ").split()[0]
        if index or os.path.isfile(find_audio(name)):  # else it is the header
            yield clip_with_transcript(find_audio(name), Path(find_text(f"{name}.txt")), config)


def clip_with_transcript(audio: str, transcript: Path, config: CorpusConfig) -> Clip | Skipped:
    from_ai_hub = audio.lower().endswith(".pcm")
    if from_ai_hub and not config.encoding:
        config = replace(config, encoding="cp949")  # a Unicode file is still read as one
    try:
        text = " ".join(read_listing_lines(transcript, config))
    except TrainloomError as error:
        return Skipped(audio, str(error))
    text = _TIMIT_SPAN.sub("", text)
    text = as_hangul(text) if from_ai_hub else text
    text = without_markup(text, config) if from_ai_hub or has_markup(text) else text.strip()
    return Clip(audio, text, str(transcript))
