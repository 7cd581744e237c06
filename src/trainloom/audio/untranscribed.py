"""A folder of recordings without transcripts, as clips that are cut at the pauses."""

from pathlib import Path

import numpy as np

from trainloom.audio.corpus import Part
from trainloom.audio.corpus.clip import Clip, Clips
from trainloom.audio.decode import BadAudio, audio_files, header_seconds, stream_audio
from trainloom.audio.features import RATE
from trainloom.audio.pauses import is_steady, split_at_pauses
from trainloom.engine.data.examples import Skipped
from trainloom.engine.reporter import Reporter
from trainloom.storage.cache import entry, read_memo, write_memo
from trainloom.storage.hashes import content_digests

TARGET_SECONDS, MAX_SECONDS = 8, 20  # a file of up to the maximum is one clip
MIN_SECONDS = 0.5
_VERSION = 1  # raise it whenever `split_at_pauses` cuts elsewhere


def untranscribed_clips(folder: Path, reporter: Reporter) -> Part:
    """In an order that depends on the files' content, and not on their names."""
    paths = list(map(str, audio_files(folder)))
    contents, firsts = np.unique(content_digests(paths, str(folder)), return_index=True)
    clips, skipped = Clips(), []
    with reporter.task("Finding speech", len(contents)) as advance:
        for number, (content, first) in enumerate(zip(contents.tolist(), firsts, strict=True), 1):
            path = paths[first]
            try:
                for start, seconds in _spans(Path(path), content):
                    clips.append(Clip(path, "", f"{path} at {start:g} s", start, seconds))
            except BadAudio as error:
                skipped.append(Skipped(path, str(error)))
            advance(number, "")
    return Part(clips, skipped, scope=str(folder))


def _spans(path: Path, content: int) -> list[tuple[float, float | None]]:
    if 0 < header_seconds(path) <= MAX_SECONDS:
        return [(0.0, None)]
    if (spans := read_memo(memo := entry("phrases", _VERSION, content))) is None:
        blocks = (audio.samples for audio in stream_audio(path, RATE))
        phrases = split_at_pauses(blocks, RATE, TARGET_SECONDS, MAX_SECONDS)
        spans = [
            (start, len(samples) / RATE)
            for start, samples in phrases
            if not is_steady(samples, RATE)
        ]
        write_memo(memo, spans)
    return [(start, seconds) for start, seconds in spans if seconds >= MIN_SECONDS]
