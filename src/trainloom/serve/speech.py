"""Speaking for a client, a sentence at a time, in the formats of OpenAI's speech route."""

import io
import json
from collections.abc import AsyncIterator, Iterator
from typing import Any

import numpy as np
import soundfile
import soxr
from starlette.responses import Response, StreamingResponse

from trainloom.engine.reporter import Reporter
from trainloom.errors import abridge
from trainloom.serve.errors import ApiError
from trainloom.serve.scheduler import HasLeft, Scheduler
from trainloom.tasks.synthesizer import Synthesizer

PCM_SAMPLE_RATE = 24_000  # of OpenAI's pcm. MP3 and Opus, which take few rates, use it too.
FORMATS = {  # libsndfile's format and subtype, and the media type
    "mp3": ("MP3", "MPEG_LAYER_III", "audio/mpeg"),
    "opus": ("OGG", "OPUS", "audio/ogg"),
    "flac": ("FLAC", "PCM_16", "audio/flac"),
    "wav": ("WAV", "PCM_16", "audio/wav"),
    "pcm": ("RAW", "PCM_16", "audio/pcm"),
}
SENT_WHOLE = ("wav", "flac")  # their headers hold their length
_OPTIONS: dict[str, dict[str, Any]] = {
    "pcm": {"endian": "LITTLE"},
    # A stream's header cannot be filled in at its end, so its length must follow from its size.
    "mp3": {"bitrate_mode": "CONSTANT", "compression_level": 0.5},
}
WARNINGS_HEADER = "X-Trainloom-Warnings"


class Speaking(Reporter):
    """One request's sentences. Other requests can use the synthesizer between them."""

    def __init__(
        self,
        synthesizer: Synthesizer[Any, Any],
        text: str,
        voice: str | None,
        speed: float = 1.0,
        seed: int = 0,
    ) -> None:
        if len(synthesizer.speakers) < 2:
            voice = None  # OpenAI's client insists on one
        elif voice not in (None, *synthesizer.speakers):
            known = abridge(synthesizer.speakers, 12)
            raise ApiError(400, f"There is no voice {voice!r:.100}. Choose from: {known}.", "voice")
        self.rate, self.warnings = synthesizer.rate, list[str]()
        self._synthesizer, self._speed = synthesizer, speed
        self._sentences = self._speak(text, voice, seed)

    def warn(self, text: str) -> None:
        self.warnings.append(text[:300])

    async def sentences(
        self, scheduler: Scheduler, has_left: HasLeft | None = None
    ) -> AsyncIterator[np.ndarray]:
        while (samples := await scheduler.run(self._next, has_left)) is not None:
            yield samples

    def _next(self) -> np.ndarray | None:
        self._synthesizer.reporter = self
        self._synthesizer.set_speed(self._speed)
        return next(self._sentences, None)

    def _speak(self, text: str, voice: str | None, seed: int) -> Iterator[np.ndarray]:
        synthesizer = self._synthesizer
        yield from synthesizer.stream(text.splitlines(), synthesizer.voice(voice), seed)


async def response(
    speaking: Speaking, sentences: AsyncIterator[np.ndarray], response_format: str
) -> Response:
    """It waits for the first sentence, so that a fault in the text gets its status."""
    chunks = _encoded(sentences, speaking.rate, response_format)
    first = await anext(chunks)
    headers = {WARNINGS_HEADER: json.dumps(speaking.warnings[:3])} if speaking.warnings else {}
    media_type = FORMATS[response_format][2]
    if response_format in SENT_WHOLE:
        return Response(first, headers=headers, media_type=media_type)

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return StreamingResponse(body(), headers=headers, media_type=media_type)


async def _encoded(
    sentences: AsyncIterator[np.ndarray], source_rate: int, response_format: str
) -> AsyncIterator[bytes]:
    container, subtype, _ = FORMATS[response_format]
    rate = source_rate if response_format in SENT_WHOLE else PCM_SAMPLE_RATE
    resampler, out, sent = soxr.ResampleStream(source_rate, rate, 1), io.BytesIO(), 0
    options = _OPTIONS.get(response_format, {})
    with soundfile.SoundFile(out, "w", rate, 1, subtype, format=container, **options) as file:

        def write(samples: np.ndarray, last: bool) -> None:
            samples = resampler.resample_chunk(samples, last).clip(-1, 1)
            for second in np.split(samples, range(rate, len(samples), rate)):
                file.write(second)  # libsndfile's encoders take only so much at once

        async for samples in sentences:
            write(samples, last=False)
            if response_format not in SENT_WHOLE:
                yield (chunk := out.getbuffer()[sent:].tobytes())
                sent += len(chunk)
        write(np.zeros(0, np.float32), last=True)
    yield out.getvalue()[sent:]
