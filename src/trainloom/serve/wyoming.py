"""Home Assistant's Wyoming protocol, for voices and recognisers.

An event is a line of JSON, and then as many bytes of more JSON and of audio as that line says.
The `wyoming` package reads as many as it is told to, so the framing is done here, within limits.
"""

import asyncio
import builtins
import contextlib
import tempfile
import wave
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from trainloom.audio.decode import pcm16
from trainloom.errors import TrainloomError
from trainloom.serve import audio, limits
from trainloom.serve.errors import MAX_MESSAGE_CHARACTERS, ApiError
from trainloom.serve.models import Models, choose
from trainloom.serve.speech import Speaking
from trainloom.tasks.transcripts import as_text
from trainloom.version import __version__

T = TypeVar("T")
CHUNK_BYTES = 2048


class _Event(msgspec.Struct):
    type: str
    data: dict[str, Any] | None = None
    data_length: Annotated[int, Meta(ge=0, le=limits.MAX_JSON_BYTES)] | None = None
    payload_length: Annotated[int, Meta(ge=0, le=limits.MAX_UPLOAD_BYTES)] | None = None

    def fields(self, schema: builtins.type[T]) -> T:
        return msgspec.convert(self.data, schema)


class _Voice(msgspec.Struct):
    name: str | None = None
    speaker: str | None = None


class _Synthesize(msgspec.Struct):
    text: Annotated[str, Meta(max_length=limits.MAX_TEXT_CHARACTERS)]
    voice: _Voice | None = None


class _Transcribe(msgspec.Struct):
    name: str | None = None


class _AudioFormat(msgspec.Struct):
    rate: Annotated[int, Meta(ge=limits.SAMPLE_RATES[0], le=limits.SAMPLE_RATES[-1])]
    width: Annotated[int, Meta(ge=2, le=4)]
    channels: Annotated[int, Meta(ge=1, le=8)]


class Wyoming:
    def __init__(self, models: Models, language: str) -> None:
        if not (models.transcribers or models.synthesizers):
            raise TrainloomError("Wyoming is for voices and recognisers. Drop --wyoming-port.")
        self.models, self.info, self.connections = models, _info(models, language), 0

    async def __call__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = _Connection(self.models, self.info, reader, writer)
        self.connections += 1
        try:
            with contextlib.suppress(EOFError, OSError):  # the client has left, or does not read
                if self.connections > limits.MAX_REQUESTS:
                    busy = f"{limits.MAX_REQUESTS} requests are waiting. Try again soon."
                    await connection.refuse(busy)
                else:
                    await connection.serve()
        finally:
            self.connections -= 1
            writer.close()


class _Connection:
    def __init__(
        self,
        models: Models,
        info: dict[str, Any],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.models, self.info, self.reader, self.writer = models, info, reader, writer

    async def serve(self) -> None:
        """Answer requests until one is refused."""
        try:
            while True:
                await self._answer()
        except TimeoutError:
            await self.refuse(f"The request took over {limits.BODY_TIMEOUT_SECONDS} s to arrive.")
        except ApiError as error:
            await self.refuse(error.message)
        except (TrainloomError, msgspec.ValidationError) as error:
            await self.refuse(str(error).replace("$.", ""))

    async def refuse(self, message: str) -> None:
        text = message[:MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
        await self._send("error", {"text": text})

    async def _answer(self) -> None:
        """One request. The protocol has a server pass over the events that it does not know."""
        deadline = asyncio.get_running_loop().time() + limits.BODY_TIMEOUT_SECONDS
        name, audio_format, recording = None, None, bytearray()
        while True:
            async with asyncio.timeout_at(deadline):
                event, payload = await self._receive()
            match event.type:
                case "describe":
                    return await self._send("info", self.info)
                case "synthesize":
                    return await self._speak(event.fields(_Synthesize))
                case "transcribe":
                    name = event.fields(_Transcribe).name
                case "audio-chunk":
                    chunk_format = event.fields(_AudioFormat)
                    if chunk_format != (audio_format := audio_format or chunk_format):
                        raise ApiError(400, "The audio changes its format. Send it all in one.")
                    if len(recording) + len(payload) > limits.MAX_UPLOAD_BYTES:
                        too_large = (
                            f"The audio is over {limits.MAX_UPLOAD_BYTES:,} bytes. Cut it up."
                        )
                        raise ApiError(413, too_large)
                    recording += payload
                case "audio-stop":
                    return await self._transcribe(name, audio_format, recording)

    async def _speak(self, request: _Synthesize) -> None:
        voice = request.voice or _Voice()
        synthesizer = choose(self.models.synthesizers, voice.name, "speak")
        speaking, is_first = Speaking(synthesizer, request.text, voice.speaker), True
        audio_format = {"rate": speaking.rate, "width": 2, "channels": 1}
        async for samples in speaking.sentences(self.models.scheduler):
            if is_first:
                await self._send("audio-start", audio_format)
            is_first, content = False, pcm16(samples)
            for start in range(0, len(content), CHUNK_BYTES):
                await self._send("audio-chunk", audio_format, content[start : start + CHUNK_BYTES])
        await self._send("audio-stop", {})

    async def _transcribe(
        self, name: str | None, audio_format: _AudioFormat | None, recording: bytearray
    ) -> None:
        transcriber, text = choose(self.models.transcribers, name, "transcribe"), ""
        if audio_format and recording:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "upload.wav")
                await asyncio.to_thread(_save, recording, audio_format, path)
                phrases, _ = await audio.recognize(
                    self.models.scheduler, transcriber, path, self._has_left
                )
                text = as_text([word for phrase in phrases for word in phrase.words])
        await self._send("transcript", {"text": text})

    async def _has_left(self) -> bool:
        """The end of its input does not show that: a client may close one half and still wait."""
        return self.writer.is_closing()

    async def _receive(self) -> tuple[_Event, bytes]:
        try:
            event = msgspec.json.decode(await self.reader.readuntil(), type=_Event)
            more = await self.reader.readexactly(event.data_length or 0)
            event.data = (event.data or {}) | msgspec.json.decode(more or b"{}", type=dict)
        except msgspec.ValidationError:
            raise
        except (ValueError, RecursionError, asyncio.LimitOverrunError):
            raise ApiError(400, "This port speaks Wyoming, and that is no event of it.") from None
        return event, await self.reader.readexactly(event.payload_length or 0)

    async def _send(self, event_type: str, data: dict[str, Any], payload: bytes = b"") -> None:
        encoded = msgspec.json.encode(data)
        header = {"type": event_type, "data_length": len(encoded), "payload_length": len(payload)}
        self.writer.write(msgspec.json.encode(header) + b"\n" + encoded + payload)
        try:
            await asyncio.wait_for(self.writer.drain(), limits.BODY_TIMEOUT_SECONDS)
        except TimeoutError:
            self.writer.transport.abort()
            raise EOFError from None


def _save(recording: bytearray, audio_format: _AudioFormat, path: Path) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams(
            (audio_format.channels, audio_format.width, audio_format.rate, 0, "NONE", "")
        )
        file.writeframes(recording)


def _info(models: Models, language: str) -> dict[str, Any]:
    def artifact(name: str, **more: Any) -> dict[str, Any]:
        credit = {"name": "Trainloom", "url": ""}
        common = {"attribution": credit, "installed": True, "version": __version__}
        return {"name": name, "description": name, **common, **more}

    recognizers = [artifact(name, languages=[language]) for name in models.transcribers]
    voices = [
        artifact(name, languages=[language], speakers=[{"name": x} for x in model.speakers])
        for name, model in models.synthesizers.items()
    ]
    return {
        "asr": [artifact("Trainloom", models=recognizers)] if recognizers else [],
        "tts": [artifact("Trainloom", voices=voices)] if voices else [],
    }
