"""Rows that share a recording and all run to its end, because their times were not read."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trainloom.audio.corpus.clip import Clip, Note, Rows
from trainloom.audio.corpus.fields import SPEAKER_COLUMNS
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError, abridge
from trainloom.text.table import column_name

_TIME = re.compile(r"\d[\d:.,]*")
_COUNTER = re.compile(r"(.*_)?(id|index|idx|no)|unnamed.*|")
_NO_END = (
    "its recording is listed with several starts and no ends. "
    "Give each row an end, or a duration, in a column of that name."
)


def skip_open_spans(
    results: Sequence[Clip | Skipped | Note], records: Iterable[tuple[str, Any]]
) -> Rows:
    """Refuses the listing if most rows are such. `records`, (row, fields), is read on demand."""
    hashes = np.fromiter((hash(clip.audio) for clip in _open_clips(results)), np.int64)
    values, counts = np.unique(hashes, return_counts=True)
    by_audio = defaultdict(list)
    if (is_shared := np.isin(hashes, values[counts > 1])).any():
        for clip in itertools.compress(_open_clips(results), is_shared):
            by_audio[clip.audio].append(clip)
    causes: dict[str, str] = {}
    retold = []
    for clips in by_audio.values():
        if len({clip.start for clip in clips}) > 1:
            causes |= {clip.row: _NO_END for clip in clips}
        elif len({clip.text for clip in clips}) > 1:
            retold.append(clips)
    suspects = {clip.row for clips in retold for clip in clips}
    fields = {row: record for row, record in records if row in suspects} if suspects else {}
    for clips in retold:
        if names := _varying_numbers([fields[clip.row] for clip in clips], clips[0].text):
            cause = (
                "its whole recording is listed several times with different texts, and these "
                f"columns are not read: {abridge(names)}. If they are times, call them start and "
                "end (or start_ms and end_ms, start_sample and end_sample). If not, remove them."
            )
            causes |= {clip.row: cause for clip in clips}
    if causes and 2 * len(causes) > sum(not isinstance(row, Note) for row in results):
        raise TrainloomError(": ".join(next(iter(causes.items()))))
    for row in results:
        if isinstance(row, Clip) and row.row in causes:
            yield Skipped(row.row, causes[row.row])
        else:
            yield row


def _open_clips(results: Iterable[Clip | Skipped | Note]) -> Iterator[Clip]:
    return (row for row in results if isinstance(row, Clip) and row.seconds is None)


def _varying_numbers(records: Sequence[Mapping[str, Any]], first_text: str) -> list[str]:
    """The columns of numbers or times that tell the rows apart, other than ids and the text."""
    names = []
    for name, first_cell in records[0].items():
        cells = {str(record.get(name)).strip() for record in records} - {"", "None"}
        is_id = _COUNTER.fullmatch(column_name(name)) or column_name(name) in SPEAKER_COLUMNS
        is_numeric = len(cells) > 1 and all(map(_TIME.fullmatch, cells))
        if is_numeric and not is_id and str(first_cell) != first_text:
            names.append(name)
    return names
