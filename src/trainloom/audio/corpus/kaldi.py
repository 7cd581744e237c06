"""Kaldi data folders: `wav.scp`, `text`, and perhaps `segments` and `utt2spk`."""

import re
from pathlib import Path
from typing import NamedTuple

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Clip, Rows, as_seconds, numbered_lines
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.engine.data.examples import Skipped

# Removed even with `--corpus.noise-tags keep`, which stored runs were trained with.
_MARKER = re.compile(r"(?<!\S)(<\w+>|\[[\w-]+\])(?!\S)")
Entries = dict[str, list[tuple[str, str]]]  # id -> ("path:line", rest of the line) pairs


class _Segment(NamedTuple):
    recording: str
    start: float = 0.0
    seconds: float | None = None
    channel: int | None = None


def read_kaldi(scp: Path, config: CorpusConfig) -> Rows:
    recordings, texts = _entries(scp, config), _entries(scp.with_name("text"), config)
    segments, speakers = (
        _entries(path, config) if path.exists() else None
        for path in (scp.with_name("segments"), scp.with_name("utt2spk"))
    )
    find = AudioFinder(scp)
    for name, lines in texts.items():
        for row, text in lines:
            try:
                _single_entry(texts, name, "text")
                segment = _Segment(name)
                if segments is not None:
                    segment = _parse_segment(*_single_entry(segments, name, "segments"))
                path = _audio_path(*_single_entry(recordings, segment.recording, "wav.scp"))
            except BadRow as error:
                yield Skipped(row, str(error))
                continue
            speaker = speakers[name][0][1] if speakers and name in speakers else ""
            words = _MARKER.sub("", text).strip() if config.noise_tags == "keep" else text
            _, start, seconds, channel = segment
            yield Clip(find(path), words, row, start, seconds, speaker, channel)
    for name, lines in (recordings if segments is None else segments).items():
        if name not in texts:
            yield Skipped(lines[0][0], f"{name} has no line in text. Add its transcript.")


def _entries(path: Path, config: CorpusConfig) -> Entries:
    entries: Entries = {}
    for row, line in numbered_lines(path, config):
        name, *rest = line.split(maxsplit=1)
        entries.setdefault(name, []).append((row, "".join(rest)))
    return entries


def _single_entry(entries: Entries, name: str, file: str) -> tuple[str, str]:
    lines = entries.get(name, [])
    if len({rest for _, rest in lines}) != 1:
        raise BadRow(f"{name} has {len(lines) or 'no'} lines in {file}. Give it one.")
    return lines[0]


def _parse_segment(row: str, line: str) -> _Segment:
    if len(cells := line.split()) not in (3, 4):
        raise BadRow(f"{row} is not a segment. Write: utterance recording start end [channel]")
    if cells[3:] and not re.fullmatch(r"[0-9]{1,3}|[AB]", cells[3]):
        raise BadRow(f"{row}: {cells[3]!r} is not a channel. Write its number, counting from 0.")
    # NIST's files call the two sides of a telephone call A and B.
    channel = int(cells[3].replace("A", "0").replace("B", "1")) if cells[3:] else None
    start = as_seconds(cells[1], f"{row}: start")
    if re.fullmatch(r"-1(\.0*)?", cells[2]):
        return _Segment(cells[0], start, None, channel)
    if (end := as_seconds(cells[2], f"{row}: end")) <= start:
        raise BadRow(f"{row} does not end after it starts. Correct its times.")
    return _Segment(cells[0], start, end - start, channel)


def _audio_path(row: str, entry: str) -> str:
    if entry.endswith("|") or entry.startswith("|") or re.search(r"\.ark:\d+$", entry):
        description = (
            "a shell command, which is never run" if "|" in entry else "an offset in an archive"
        )
        raise BadRow(
            f"{row} is {description}. Write that audio to a file, and list the file's path."
        )
    return entry
