"""Sound and transcripts, in the forms of OpenAI's audio routes."""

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

RATE = 24_000  # of OpenAI's headerless pcm. MP3 and Opus take it too, and not every rate.
FORMATS = {  # libsndfile's format and subtype, and the media type
    "mp3": ("MP3", "MPEG_LAYER_III", "audio/mpeg"),
    "opus": ("OGG", "OPUS", "audio/ogg"),
    "flac": ("FLAC", "PCM_16", "audio/flac"),
    "wav": ("WAV", "PCM_16", "audio/wav"),
    "pcm": ("RAW", "PCM_16", "audio/pcm"),
}
WARNINGS = "X-Trainloom-Warnings"


def seconds_within_limits(path: Path) -> float:
    """A small file can hold hours, and a header can lie, so this decodes up to the limit."""
    too_long = ApiError(413, f"The recording is over {limits.AUDIO_SECONDS} s. Cut it up.", "file")
    if header_seconds(path) > limits.AUDIO_SECONDS:
        raise too_long
    seconds, rates = 0.0, limits.SAMPLE_RATES
    try:
        for block in stream_audio(path):
            if block.rate not in rates:
                raise BadAudio(f"its rate is not from {rates[0]:,} to {rates[-1]:,} Hz.")
            if (seconds := seconds + len(block.samples) / block.rate) > limits.AUDIO_SECONDS:
                raise too_long
    except BadAudio as fault:
        raise ApiError(400, f"The file: {fault}", "file") from None
    return seconds


def transcript(phrases: Sequence[Phrase], form: str, seconds: float, language: str) -> Response:
    words = [word for phrase in phrases for word in phrase.words]
    if form == "json":
        return JSONResponse({"text": transcripts.as_text(words)})
    if form != "verbose_json":
        return PlainTextResponse(transcripts.FORMATS[form](words))
    segments = [
        {"id": number, "start": own[0].start, "end": own[-1].end, "text": transcripts.as_text(own)}
        for number, own in enumerate(phrase.words for phrase in phrases if phrase.words)
    ]
    about = {"task": "transcribe", "language": language, "duration": round(seconds, 3)}
    return JSONResponse(about | transcripts.as_record(words) | {"segments": segments})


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
    form: str,
) -> Response:
    if len(synthesizer.speakers) < 2:
        voice = None  # the client insists on one
    elif voice not in (None, *synthesizer.speakers):
        known = abridge(synthesizer.speakers, 12)
        raise ApiError(400, f"There is no voice {voice!r:.100}. Choose from: {known}.", "voice")
    synthesizer.reporter = warnings = _Warnings()
    synthesizer.set_speed(speed)
    samples = synthesizer.speak(text.splitlines(), synthesizer.voice(voice), seed)
    rate = synthesizer.rate if form in ("wav", "flac") else RATE
    samples = Audio(samples, synthesizer.rate, 1).at(rate).clip(-1, 1)
    kind, subtype, media_type = FORMATS[form]
    order = "LITTLE" if form == "pcm" else "FILE"
    with soundfile.SoundFile(out := io.BytesIO(), "w", rate, 1, subtype, order, kind) as file:
        for second in np.split(samples, range(rate, len(samples), rate)):
            file.write(second)  # libsndfile's encoders take only so much at once
    headers = {WARNINGS: json.dumps(warnings.texts[:3])} if warnings.texts else {}
    return Response(out.getvalue(), headers=headers, media_type=media_type)
