"""Timed words as text, JSON and subtitles."""

import html
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from trainloom.storage.files import to_json
from trainloom.tasks.transcriber import Word, join_words

CUE_CHARACTERS, CUE_SECONDS, CUE_PAUSE = 80, 7.0, 0.6  # a cue ends at any of these
LINGER_SECONDS = 0.4  # how long a cue stays after its last word, if the next cue allows
LINE_CHARACTERS = 42


def as_text(words: Sequence[Word]) -> str:
    return " ".join(word.text for word in words)


def as_record(words: Sequence[Word]) -> dict[str, Any]:
    timed = [
        {"word": word.text, "start": word.start, "end": word.end, "confidence": word.confidence}
        for word in words
    ]
    return {"text": as_text(words), "words": timed}


def as_srt(words: Sequence[Word]) -> str:
    # SRT has no escapes, and players take <...> for markup.
    cues = ((span, text.replace("<", "‹").replace(">", "›")) for span, text in _cues(words, ","))
    return "".join(f"{number}\n{span}\n{text}\n\n" for number, (span, text) in enumerate(cues, 1))


def as_vtt(words: Sequence[Word]) -> str:
    cues = (f"{span}\n{html.escape(text, quote=False)}\n\n" for span, text in _cues(words, "."))
    return "WEBVTT\n\n" + "".join(cues)


FORMATS: dict[str, Callable[[Sequence[Word]], str]] = {
    "text": lambda words: as_text(words) + "\n",
    "json": lambda words: to_json(as_record(words)) + "\n",
    "srt": as_srt,
    "vtt": as_vtt,
}


def _cues(words: Sequence[Word], decimal_mark: str) -> Iterator[tuple[str, str]]:
    cues = [join_words(group) for group in _groups(words)] if words else []
    for cue, following in zip(cues, [*cues[1:], None], strict=False):
        end = min(cue.end + LINGER_SECONDS, following.start) if following else cue.end
        end = max(end, cue.start + 0.001)
        span = f"{_timestamp(cue.start, decimal_mark)} --> {_timestamp(end, decimal_mark)}"
        yield span, _two_lines(cue.text)


def _groups(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Cuts at every long pause, and then at the longest ones until each cue is short enough."""
    gaps = [after.start - before.end for before, after in itertools.pairwise(words)]
    ends = [index for index, gap in enumerate(gaps, 1) if gap >= CUE_PAUSE]
    pending = list(zip([0, *ends], [*ends, len(words)], strict=True))[::-1]
    while pending:
        first, end = pending.pop()
        seconds, size = words[end - 1].end - words[first].start, len(as_text(words[first:end]))
        if end - first == 1 or (seconds <= CUE_SECONDS and size <= CUE_CHARACTERS):
            yield words[first:end]
        else:
            margin = (end - first) // 4
            cut = max(range(first + 1 + margin, end - margin), key=lambda index: gaps[index - 1])
            pending += [(cut, end), (first, cut)]


def _two_lines(text: str) -> str:
    spaces = [index for index, char in enumerate(text) if char == " "]
    if len(text) <= LINE_CHARACTERS or not spaces:
        return text
    middle = min(spaces, key=lambda index: abs(index - len(text) / 2))
    return f"{text[:middle]}\n{text[middle + 1 :]}"


def _timestamp(seconds: float, decimal_mark: str) -> str:
    total, millis = divmod(round(seconds * 1000), 1000)
    return f"{total // 3600:02}:{total // 60 % 60:02}:{total % 60:02}{decimal_mark}{millis:03}"
