"""Audio and transcripts, in the formats of OpenAI's audio routes."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from starlette.responses import JSONResponse, PlainTextResponse, Response

from trainloom.audio.decode import Audio, BadAudio, header_seconds, stream_audio
from trainloom.engine.reporter import Reporter
from trainloom.errors import abridge
from trainloom.serve import limits
from trainloom.serve.errors import ApiError
from trainloom.tasks import transcripts
from trainloom.tasks.synthesizer import Synthesizer
from trainloom.tasks.transcriber import Phrase

PCM_SAMPLE_RATE = (
    24_000  # of OpenAI's headerless pcm. MP3 and Opus, which take few rates, use it too.
)
FORMATS = {  # libsndfile's format and subtype, and the media type
    "mp3": ("MP3", "MPEG_LAYER_III", "audio/mpeg"),
    "opus": ("OGG", "OPUS", "audio/ogg"),
    "flac": ("FLAC", "PCM_16", "audio/flac"),
    "wav": ("WAV", "PCM_16", "audio/wav"),
    "pcm": ("RAW", "PCM_16", "audio/pcm"),
}
WARNINGS_HEADER = "X-Trainloom-Warnings"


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


def transcript(
    phrases: Sequence[Phrase], response_format: str, seconds: float, language: str
) -> Response:
    words = [word for phrase in phrases for word in phrase.words]
    if response_format == "json":
        return JSONResponse({"text": transcripts.as_text(words)})
    if response_format != "verbose_json":
        return PlainTextResponse(transcripts.FORMATS[response_format](words))
    phrase_words = [phrase.words for phrase in phrases if phrase.words]
    segments = [
        {
            "id": number,
            "start": segment[0].start,
            "end": segment[-1].end,
            "text": transcripts.as_text(segment),
        }
        for number, segment in enumerate(phrase_words)
    ]
    metadata = {"task": "transcribe", "language": language, "duration": round(seconds, 3)}
    return JSONResponse(metadata | transcripts.as_record(words) | {"segments": segments})


class _Warnings(Reporter):
    def __init__(self) -> None:
        self.texts: list[str] = []

    def warn(self, text: str) -> None:
        self.texts.append(text[:300])


def speech(
    synthesizer: Synthesizer[Any, Any],
    text: str,
    voice: str | None,
    speed: float,
    seed: int,
    response_format: str,
) -> Response:
    if len(synthesizer.speakers) < 2:
        voice = None  # the client insists on one
    elif voice not in (None, *synthesizer.speakers):
        known = abridge(synthesizer.speakers, 12)
        raise ApiError(400, f"There is no voice {voice!r:.100}. Choose from: {known}.", "voice")
    synthesizer.reporter = warnings = _Warnings()
    synthesizer.set_speed(speed)
    samples = synthesizer.speak(text.splitlines(), synthesizer.voice(voice), seed)
    rate = synthesizer.rate if response_format in ("wav", "flac") else PCM_SAMPLE_RATE
    samples = Audio(samples, synthesizer.rate, 1).resampled(rate).clip(-1, 1)
    container, subtype, media_type = FORMATS[response_format]
    endian = "LITTLE" if response_format == "pcm" else "FILE"
    with soundfile.SoundFile(out := io.BytesIO(), "w", rate, 1, subtype, endian, container) as file:
        for second in np.split(samples, range(rate, len(samples), rate)):
            file.write(second)  # libsndfile's encoders take only so much at once
    headers = {WARNINGS_HEADER: json.dumps(warnings.texts[:3])} if warnings.texts else {}
    return Response(out.getvalue(), headers=headers, media_type=media_type)
