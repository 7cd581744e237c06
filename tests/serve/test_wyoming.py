import asyncio
import contextlib
import json
import socket

import numpy as np
import pytest
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient
from wyoming.error import Error
from wyoming.event import Event
from wyoming.info import Describe, Info
from wyoming.tts import Synthesize, SynthesizeVoice

import trainloom
from benchmarks.common import serving
from tests.support import tones
from trainloom.audio.decode import pcm16, wav_bytes
from trainloom.serve import limits


@pytest.fixture(scope="module")
def uri(served):
    flags = "--wyoming-port", "0", "--wyoming-language", "mn"
    with serving(served / "ears", served / "mouth", *flags) as server:
        yield server.wyoming


def ask(uri, *requests):
    """The events up to the end of the answer."""

    async def exchange():
        async with AsyncClient.from_uri(uri) as client:
            for request in requests:
                await client.write_event(request if isinstance(request, Event) else request.event())
            events = [await client.read_event()]
            while events[-1].type in ("audio-start", "audio-chunk"):
                events.append(await client.read_event())
            return events

    return asyncio.run(asyncio.wait_for(exchange(), 60))


def connect(uri):
    return socket.create_connection(("127.0.0.1", int(uri.rpartition(":")[2])), timeout=60)


def test_it_describes_its_models_on_loopback(uri):
    assert uri.startswith("tcp://127.0.0.1:")
    info = Info.from_event(*ask(uri, Event("unknown-to-the-server"), Describe()))
    (recognizer,), (voice,) = info.asr[0].models, info.tts[0].voices
    assert (recognizer.name, recognizer.languages, voice.name) == ("ears", ["mn"], "mouth")
    assert [speaker.name for speaker in voice.speakers] == ["ann", "bo"]


def test_speech_equals_the_python_api(uri, served):
    samples, rate = trainloom.load(served / "mouth").speak("ab c. Cab", speaker="bo")
    start, *chunks, stop = ask(uri, Synthesize("ab c. Cab", SynthesizeVoice("mouth", speaker="bo")))
    assert (AudioStart.from_event(start).rate, stop.type) == (rate, "audio-stop")
    content = b"".join(AudioChunk.from_event(chunk).audio for chunk in chunks)
    assert np.frombuffer(content, "<i2") / 2**15 == pytest.approx(samples, abs=1e-3)


@pytest.mark.parametrize("channels", [1, 2])
def test_a_transcript_equals_the_python_api(uri, served, tmp_path, channels):
    (path := tmp_path / "a.wav").write_bytes(wav_bytes(samples := tones("ab cab"), 16_000))
    audio_format, content = (16_000, 2, channels), pcm16(samples.repeat(channels))
    chunks = [
        AudioChunk(*audio_format, content[i : i + 2048]) for i in range(0, len(content), 2048)
    ]
    answer = ask(uri, Transcribe(language="mn"), AudioStart(*audio_format), *chunks, AudioStop())
    assert Transcript.from_event(*answer).text == trainloom.load(served / "ears").transcribe(path)
    assert Transcript.from_event(*ask(uri, AudioStart(*audio_format), AudioStop())).text == ""


HALF = bytes(limits.MAX_UPLOAD_BYTES // 2 + 2)
BAD_REQUESTS = {
    "no words": [Synthesize("...")],
    "length <= 4096": [Synthesize("a" * 4097)],
    "Choose from: mouth": [Synthesize("a", SynthesizeVoice("ears"))],
    "Choose from: ann": [Synthesize("a", SynthesizeVoice("mouth", speaker="cy"))],
    "Choose from: ears": [Transcribe("mouth"), AudioStop()],
    "`rate`": [AudioChunk(1, 2, 1, b"ab")],
    "changes its format": [AudioChunk(16_000, 2, 1, b"ab"), AudioChunk(8000, 2, 1, b"ab")],
    "over 600 s": [AudioChunk(4000, 2, 1, bytes(8000 * 601)), AudioStop()],
    "bytes. Cut it up": [AudioChunk(48_000, 2, 2, HALF)] * 2,
}


@pytest.mark.parametrize("message", BAD_REQUESTS)
def test_a_bad_request_gets_an_error(uri, message):
    assert message in Error.from_event(*ask(uri, *BAD_REQUESTS[message])).text


@pytest.mark.parametrize(
    "line",
    [
        b"POST / HTTP/1.1\r\n",
        b"[]\n",
        b'{"type": "audio-chunk", "payload_length": 99999999999}\n',
        b'{"type": "describe", "data_length": 2}\n\xff\xfe',
    ],
)
def test_what_is_no_event_ends_the_connection(uri, line):
    with connect(uri) as connection, connection.makefile("rb") as answer:
        connection.sendall(line)
        header = json.loads(answer.readline())
        assert (header["type"], len(answer.read())) == ("error", header["data_length"])


def test_connections_are_limited(uri):
    with contextlib.ExitStack() as stack:
        for _ in range(limits.MAX_REQUESTS):
            stack.enter_context(connect(uri))
        with connect(uri) as extra, extra.makefile("rb") as answer:
            assert b"Try again soon" in answer.read()
