"""The part of a recording that a row selects, whatever its time columns are called."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import soundfile

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import BadRow, as_seconds
from trainloom.audio.decode import MAX_CLIP_SECONDS
from trainloom.audio.formats.source import open_source
from trainloom.errors import TrainloomError
from trainloom.storage import watch

# A longer span may be in another unit: few clips last 100 s, and none lasts under 100 ms.
MAX_PLAUSIBLE_SECONDS = 100
UNIT_ADVICE = "Give their unit as --corpus.time-unit milliseconds or samples."

_PLAIN_NAMES = ("offset", "start", "start_time", "end", "end_time", "duration")  # preferred first
_ROLES = {
    **dict.fromkeys(("offset", "start", "begin", "onset", "tmin", "xmin"), "start"),
    **dict.fromkeys(("end", "stop", "tmax", "xmax"), "end"),
    **dict.fromkeys(("duration", "dur", "length"), "duration"),
    **dict.fromkeys(("from", "in"), "start"),
    **dict.fromkeys(("to", "out"), "end"),
}
_VAGUE_PAIRS = ({"from", "to"}, {"in", "out"})  # times only as a pair, and with no other start
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "hhmmss", "hhmmssms"), "seconds"),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), "milliseconds"),
    **dict.fromkeys(("sample", "samples"), "samples"),
}
_TIME_NAME = re.compile(
    rf"(?:t|time|seg|segment)?(?P<role>{'|'.join(_ROLES)})(?:time|timestamp)?"
    rf"(?:(?:in)?(?P<unit>{'|'.join(_UNITS)}))?"
)
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")


class TimeColumn(NamedTuple):
    name: str
    role: str  # start, end or duration
    unit: str | None  # if the name gives one


class _Header(NamedTuple):
    seconds: float
    rate: int


def time_columns(names: Iterable[str]) -> list[TimeColumn]:
    """The columns that hold times, in order of preference."""
    return _time_columns(tuple(names))


def without_times(fields: Mapping[str, Any]) -> dict[str, Any]:
    """For a row whose audio is already cut, and whose times refer to a longer recording."""
    return {**fields, **{column.name: None for column in time_columns(fields)}}


def span_of(
    fields: Mapping[str, Any], audio: str, config: CorpusConfig
) -> tuple[float, float | None]:
    """(start, seconds). Seconds are None if the clip runs to the file's end."""
    filled = [column for column in time_columns(fields) if _cell(fields, column)]
    if any(c.name in ("from", "to", "in", "out") and _cell(fields, c)[0].isalpha() for c in filled):
        return 0.0, None  # languages or people
    by_role = {column.role: column for column in reversed(filled)}
    first, last, duration = (by_role.get(role) for role in ("start", "end", "duration"))
    # Without a start, a duration only describes the file. It is often rounded or stale.
    if not (first or last):
        return 0.0, None
    used = [column for column in (first, last or duration) if column]
    unit = next((column.unit for column in used if column.unit), config.time_unit)
    unit = unit or ("samples" if _is_speechbrain_in_samples(fields) else None)

    def seconds_in(column: TimeColumn | None) -> float:
        if column is None:
            return 0.0
        return _to_seconds(_cell(fields, column), column.name, column.unit or unit, audio)

    start = seconds_in(first)
    if last and seconds_in(last) <= start:
        raise BadRow(f"{last.name} is not after the start. Correct them.")
    seconds = seconds_in(last) - start if last else seconds_in(duration)
    if not seconds:
        return start, None
    if unit is None and not any(":" in _cell(fields, column) for column in used):
        _require_seconds(start, seconds, audio)
    elif unit not in (None, "seconds") and seconds < 0.01:
        raise BadRow(f"in {unit}, the clip lasts under 0.01 s. Check the unit of its times.")
    if all(column.name in _PLAIN_NAMES for column in used):
        return start, seconds
    # Stored runs have digests of these two forms, so a span that equals one is given in it.
    stated = _number(fields.get("duration"))
    if stated and _number(fields.get("start")) == start and abs(stated - seconds) < 0.01:
        return start, stated
    header = _header(audio)
    return (0.0, None) if header and abs(header.seconds - seconds) < 0.02 else (start, seconds)


@functools.lru_cache(64)
def _time_columns(names: tuple[str, ...]) -> list[TimeColumn]:
    ordered = [*(name for name in _PLAIN_NAMES if name in names), *names]
    matches = {name: _TIME_NAME.fullmatch(re.sub(r"[\W_]", "", name)) for name in ordered}
    words = {match["role"] for match in matches.values() if match}
    roles = _ROLES | {"offset": "end"} if "onset" in words else _ROLES
    vague = {word for pair in _VAGUE_PAIRS for word in pair}
    has_start = any(roles[word] == "start" for word in words - vague)
    ignored = vague.difference(*(pair for pair in _VAGUE_PAIRS if pair <= words and not has_start))
    if not has_start and ignored == vague:
        ignored.add("length")
    columns = [
        TimeColumn(name, roles[match["role"]], _UNITS.get(match["unit"]))
        for name, match in matches.items()
        if match and match["role"] not in ignored
        if name != f"{match['role']}s"  # "offsets" is a plural, and names no unit
    ]
    # On its own, a name such as "onset" or "stop" is as likely to be a consonant.
    present = {column.role for column in columns}
    is_span = "start" in present and len(present) > 1
    return [c for c in columns if is_span or c.name in _PLAIN_NAMES or c.role == "duration"]


def _cell(fields: Mapping[str, Any], column: TimeColumn) -> str:
    return "" if (value := fields[column.name]) is None else str(value).strip()


def _number(value: object) -> float | None:
    try:
        return as_seconds(value, "")
    except BadRow:
        return None


def _to_seconds(cell: str, name: str, unit: str | None, audio: str) -> float:
    if unit in (None, "seconds") or ":" in cell:
        return as_seconds(cell, name)
    if _THOUSANDS.fullmatch(cell):
        raise BadRow(f"the comma in {name} {cell!r} is ambiguous. Write whole {unit} without one.")
    count = as_seconds(cell, name)
    if unit == "milliseconds":
        return count / 1000
    if not count.is_integer():
        raise BadRow(f"{name} {cell!r} is not a count of samples. For seconds, call it {name}_s.")
    if header := _header(audio):
        return count / header.rate
    raise BadRow(
        f"times in samples need the rate of {os.path.basename(audio)}, which is missing or has no "
        "readable header. Correct its name, or convert it to WAV or FLAC."
    )


def _is_speechbrain_in_samples(fields: Mapping[str, Any]) -> bool:
    """Its recipes write start and stop in samples or in seconds, and the duration in seconds."""
    if "wav" not in fields:
        return False
    start, stop = _number(fields.get("start")), _number(fields.get("stop"))
    duration = _number(fields.get("duration", fields.get("length")))
    if start is None or stop is None or duration is None:
        return False
    span = stop - start
    in_another_unit = any(abs(span / scale - duration) < 0.011 for scale in (1, 1000))
    return span.is_integer() and span > MAX_PLAUSIBLE_SECONDS and not in_another_unit


def _require_seconds(start: float, seconds: float, audio: str) -> None:
    """Refuses bare numbers that lie outside the recording as seconds, but not in a finer unit."""
    if seconds <= MAX_PLAUSIBLE_SECONDS:
        return
    end = start + seconds
    if header := _header(audio):
        lengths = (header.seconds, header.seconds * 1000, header.seconds * header.rate)
        is_whole_file = not start and any(abs(end / (n or 1) - 1) < 0.01 for n in lengths)
        is_cut = abs(header.seconds - seconds) < 0.1
        if is_whole_file or is_cut or not lengths[0] + 0.25 < end <= lengths[2]:
            return
        cause = f"{os.path.basename(audio)} lasts {header.seconds:,.1f} s"
    elif seconds > MAX_CLIP_SECONDS:
        cause = f"a clip lasts at most {MAX_CLIP_SECONDS:,} s"
    else:
        return
    raise BadRow(f"the times {start:.10g} to {end:.10g} cannot be seconds: {cause}. {UNIT_ADVICE}")


def _header(audio: str) -> _Header | None:
    watch.media(audio)
    if not os.path.isfile(audio):
        return None
    status = os.stat(audio)
    return _read_header(audio, (status.st_mtime_ns, status.st_size))


@functools.lru_cache(256)
def _read_header(audio: str, _version: tuple[int, int]) -> _Header | None:
    try:
        source = open_source(Path(audio))
    except (OSError, soundfile.LibsndfileError, TrainloomError):
        return None  # the decoder reports it
    rate = max((section.rate for section in source.sections), default=0)
    return _Header(source.seconds, rate) if rate else None
