"""Uploaded recordings, and their transcripts in the formats of OpenAI's route."""

from collections.abc import Sequence
from pathlib import Path

from starlette.responses import JSONResponse, PlainTextResponse, Response

from trainloom.audio.decode import BadAudio, header_seconds, stream_audio
from trainloom.serve import limits
from trainloom.serve.errors import ApiError
from trainloom.tasks import transcripts
from trainloom.tasks.transcriber import Phrase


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
