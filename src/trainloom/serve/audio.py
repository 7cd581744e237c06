"""Uploaded recordings, and their transcripts in the formats of OpenAI's route."""

import asyncio
import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from starlette.responses import JSONResponse, PlainTextResponse, Response

from trainloom.audio.decode import BadAudio, header_seconds, stream_audio
from trainloom.serve import limits
from trainloom.serve.errors import ApiError
from trainloom.serve.scheduler import HasLeft, Scheduler
from trainloom.tasks import transcripts
from trainloom.tasks.transcriber import Phrase, Transcriber

TURN_SECONDS = 30  # of clips that wait together go into one batch
CLIPS_AHEAD = 4  # of a recording are decoded at a time
FRAMES_PER_SECOND = 100  # the unit of a segment's `seek`
MIN_CONFIDENCE = 1e-4


def seconds_within_limits(path: Path) -> float:
    """The audio's duration. A header can lie, so this decodes the file, up to the limit."""
    too_long = ApiError(
        413, f"The recording is over {limits.MAX_AUDIO_SECONDS} s. Cut it up.", "file"
    )
    if header_seconds(path) > limits.MAX_AUDIO_SECONDS:
        raise too_long
    seconds, rates = 0.0, limits.SAMPLE_RATES
    try:
        for block in stream_audio(path):
            if block.rate not in rates:
                raise BadAudio(f"its rate is not from {rates[0]:,} to {rates[-1]:,} Hz.")
            if (seconds := seconds + len(block.samples) / block.rate) > limits.MAX_AUDIO_SECONDS:
                raise too_long
    except BadAudio as error:
        raise ApiError(400, f"The file: {error}", "file") from None
    return seconds


async def recognize(
    scheduler: Scheduler, transcriber: Transcriber[Any, Any], path: Path, has_left: HasLeft
) -> tuple[list[Phrase], float]:
    """The recording's phrases, a clip at a turn, and its seconds."""
    seconds, phrases = 0.0, list[Phrase]()

    def checked_clips() -> Iterator[tuple[float, np.ndarray]]:
        nonlocal seconds
        seconds = seconds_within_limits(path)
        yield from transcriber.clips(path)

    clips = checked_clips()
    while True:
        ready = await asyncio.to_thread(list, itertools.islice(clips, CLIPS_AHEAD))
        for clip in ready:
            share = len(clip[1]) / transcriber.rate / TURN_SECONDS
            turn = scheduler.run_batched(transcriber.phrases_of, clip, share, has_left)
            phrases.append(await turn)
        if len(ready) < CLIPS_AHEAD:
            return phrases, seconds


def transcript(
    phrases: Sequence[Phrase], response_format: str, seconds: float, language: str
) -> Response:
    words = [word for phrase in phrases for word in phrase.words]
    if response_format == "json":
        return JSONResponse({"text": transcripts.as_text(words)})
    if response_format != "verbose_json":
        return PlainTextResponse(transcripts.FORMATS[response_format](words))
    spoken = (phrase for phrase in phrases if phrase.words)
    segments = [{"id": number, **_segment(phrase)} for number, phrase in enumerate(spoken)]
    metadata = {"task": "transcribe", "language": language, "duration": round(seconds, 3)}
    return JSONResponse(metadata | transcripts.as_record(words) | {"segments": segments})


def _segment(phrase: Phrase) -> dict[str, Any]:
    """Decoding never samples, gives no Whisper tokens, and leaves out clips without speech."""
    text = transcripts.as_text(phrase.words)
    confidences = [word.confidence for word in phrase.words if word.confidence is not None]
    return {
        "seek": round(phrase.start * FRAMES_PER_SECOND),
        "start": phrase.words[0].start,
        "end": phrase.words[-1].end,
        "text": text,
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": mean([math.log(max(MIN_CONFIDENCE, x)) for x in confidences] or [0.0]),
        "compression_ratio": len(text.encode()) / len(zlib.compress(text.encode())),
        "no_speech_prob": 0.0,
    }
