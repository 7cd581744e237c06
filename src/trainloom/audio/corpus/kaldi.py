"""Kaldi data folders: `wav.scp`, `text`, and perhaps `segments` and `utt2spk`."""

import re
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Clip, Rows, as_seconds, numbered_lines
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.engine.data.examples import Skipped

_MARKER = re.compile(r"(?<!\S)(<\w+>|\[[\w-]+\])(?!\S)")  # such as <unk> and [noise]
Entries = dict[str, list[tuple[str, str]]]  # id -> ("path:line", rest of the line) pairs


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
                recording, start, seconds = name, 0.0, None
                if segments is not None:
                    recording, start, seconds = _segment(*_single_entry(segments, name, "segments"))
                path = _audio_path(*_single_entry(recordings, recording, "wav.scp"))
            except BadRow as error:
                yield Skipped(row, str(error))
                continue
            speaker = speakers[name][0][1] if speakers and name in speakers else ""
            yield Clip(find(path), _MARKER.sub("", text).strip(), row, start, seconds, speaker)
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


def _segment(row: str, line: str) -> tuple[str, float, float | None]:
    if len(cells := line.split()) != 3:
        raise BadRow(f"{row} is not a segment. Write: utterance recording start end")
    start = as_seconds(cells[1], f"{row}: start")
    if re.fullmatch(r"-1(\.0*)?", cells[2]):
        return cells[0], start, None
    if (end := as_seconds(cells[2], f"{row}: end")) <= start:
        raise BadRow(f"{row} does not end after it starts. Correct its times.")
    return cells[0], start, end - start


def _audio_path(row: str, entry: str) -> str:
    if entry.endswith("|") or entry.startswith("|") or re.search(r"\.ark:\d+$", entry):
        description = (
            "a shell command, which is never run" if "|" in entry else "an offset in an archive"
        )
        raise BadRow(
            f"{row} is {description}. Write that audio to a file, and list the file's path."
        )
    return entry
