"""The HTTP routes, through OpenAI's own client, over real sockets on loopback."""

import asyncio
import io
import json
from types import SimpleNamespace

import numpy as np
import openai
import pytest
import soundfile
from openai import types

import trainloom
from tests.serve.names import KEY
from tests.support import tones
from trainloom.audio.decode import wav_bytes
from trainloom.engine.reporter import Reporter
from trainloom.serve import limits, speech
from trainloom.serve.errors import ApiError
from trainloom.serve.guard import Guard
from trainloom.serve.models import Models

WAV = wav_bytes(tones("ab c"), 16000)


def connect(site, key=KEY):
    """It validates every reply against its own types."""
    direct = openai.DefaultHttpxClient(trust_env=False)
    options = {"max_retries": 0, "http_client": direct, "_strict_response_validation": True}
    return openai.OpenAI(base_url=f"{site}/v1", api_key=key, **options)


@pytest.fixture
def client(site):
    with connect(site) as client:
        yield client


def transcribe(client, file=WAV, model="ears", **more):
    return client.audio.transcriptions.create(model=model, file=("../a.pcm", file), **more)


def synthesize(client, input="ab c. cab", model="mouth", voice="bo", **more):
    return client.audio.speech.create(model=model, input=input, voice=voice, **more)


def fill(client, **body):
    return client.post("/fill-mask", body=body, cast_to=object)


def encoded(samples, rate, audio_format):
    soundfile.write(file := io.BytesIO(), samples, rate, format=audio_format)
    return file.getvalue()


def test_models(client):
    assert [model.id for model in client.models.list()] == ["ears", "mouth", "mind"]
    assert client.models.retrieve("mouth").voices == ["ann", "bo"]


def test_transcripts_equal_the_python_api(client, served, tmp_path):
    (tmp_path / "a.wav").write_bytes(WAV)
    text = trainloom.load(served / "ears").transcribe(tmp_path / "a.wav")
    assert transcribe(client).text == transcribe(client, model="whisper-1").text == text == "ab c"
    piped = bytearray(encoded(tones("ab c"), 16000, "FLAC"))
    piped[22:26] = bytes(4)  # its length is unknown
    assert transcribe(client, bytes(piped)).text == text
    assert transcribe(client, response_format="text") == text + "\n"
    assert transcribe(client, response_format="srt").startswith("1\n00:00:00,")
    assert transcribe(client, response_format="vtt").startswith("WEBVTT")
    verbose = transcribe(client, response_format="verbose_json", timestamp_granularities=["word"])
    assert " ".join(word.word for word in verbose.words) == verbose.segments[0].text == text
    assert verbose.duration == pytest.approx(0.6)


def test_replies_have_exactly_the_clients_types(client):
    raw = client.with_raw_response
    replies = {
        types.Model: raw.models.retrieve("ears"),
        types.audio.Transcription: transcribe(raw),
        types.audio.TranscriptionVerbose: transcribe(raw, response_format="verbose_json"),
    }
    *_, verbose = (x.model_validate_json(reply.text, strict=True) for x, reply in replies.items())
    assert -1 < verbose.segments[0].avg_logprob <= 0


def test_a_voice_may_be_an_object(client):
    voices = "bo", {"id": "bo"}, {"id": "ann"}
    bo, same, ann = (synthesize(client, voice=x, response_format="wav").content for x in voices)
    assert bo == same != ann


def test_speech_equals_the_python_api(client, served):
    samples, rate = trainloom.load(served / "mouth").speak("ab c. cab", speaker="bo")
    decoded = soundfile.read(io.BytesIO(synthesize(client, response_format="wav").content))
    assert decoded == (pytest.approx(samples, abs=1e-4), rate)
    seconds = pytest.approx(len(samples) / rate, abs=0.01)
    assert len(synthesize(client, response_format="pcm").content) / 2 / 24_000 == seconds
    for audio_format, padding in {"mp3": 0.15, "opus": 0.01, "flac": 0.01}.items():
        content = synthesize(client, response_format=audio_format).content
        duration = soundfile.info(io.BytesIO(content)).duration
        assert -0.01 < duration - len(samples) / rate < padding
    slow = synthesize(client, response_format="wav", speed=0.5).content
    assert soundfile.info(io.BytesIO(slow)).duration > 1.3 * len(samples) / rate
    (warning,) = json.loads(synthesize(client, "ab ж").response.headers["X-Trainloom-Warnings"])
    assert "ж" in warning


@pytest.mark.parametrize("audio_format", ["pcm", "mp3", "opus"])
def test_a_sentence_is_sent_before_the_next_is_made(audio_format):
    made = []

    async def sentences():
        for text in ("ab cab " * 3, "c"):
            made.append(text)
            yield np.float32(tones(text))

    async def first_chunk():
        speaking = SimpleNamespace(rate=16_000, warnings=[])
        return await anext(
            (await speech.response(speaking, sentences(), audio_format)).body_iterator
        )

    assert len(asyncio.run(first_chunk())) > 2000
    assert len(made) == 1


def test_requests_that_take_turns_keep_their_speeds(served):
    synthesizer = Models([str(served / "mouth")], {}, None, Reporter()).synthesizers["mouth"]

    def lengths(*speeds):
        requests = [speech.Speaking(synthesizer, "Ab c\nCab", "bo", speed) for speed in speeds]
        return np.array([[len(request._next()) for request in requests] for _ in range(2)])

    assert (lengths(0.25, 1) == np.hstack([lengths(0.25), lengths(1)])).all()


def test_masks_equal_the_python_api(client, served):
    masks = trainloom.load(served / "mind").fill("Red [MASK] jump", top=2)
    assert fill(client, input="Red [MASK] jump", top=2) == {"masks": masks}


BAD_REQUESTS = [
    (404, "Choose from: ears", lambda c: transcribe(c, model="mouth")),
    (404, "There is no model", lambda c: synthesize(c, model="../ears")),
    (404, "There is no model", lambda c: c.models.retrieve("other")),
    (404, "Not Found", lambda c: c.moderations.create(model="mind", input="a")),
    (400, "not readable as audio", lambda c: transcribe(c, b"#EXTM3U\nother.wav\n")),
    (400, "cut off", lambda c: transcribe(c, WAV[:5000])),
    (400, "its rate", lambda c: transcribe(c, wav_bytes(tones("a"), 10**9))),
    (400, "Choose from: json", lambda c: transcribe(c, response_format="diarized_json")),
    (400, "stream", lambda c: transcribe(c, stream=True)),
    (400, "Upload", lambda c: c.post("/audio/transcriptions", body={"file": "a"}, cast_to=object)),
    (413, "bytes", lambda c: transcribe(c, bytes(limits.MAX_UPLOAD_BYTES))),
    (413, "over 600 s", lambda c: transcribe(c, encoded(np.zeros(601 * 8000), 8000, "FLAC"))),
    (400, "4096", lambda c: synthesize(c, "a" * 4097)),
    (413, "bytes", lambda c: synthesize(c, "a" * 70_000)),
    (400, "no words", lambda c: synthesize(c, " ")),
    (400, "Nothing of the text", lambda c: synthesize(c, "ж")),
    (400, "Choose from: ann, bo", lambda c: synthesize(c, voice="someone.wav")),
    (400, "Choose from: mp3", lambda c: synthesize(c, response_format="aac")),
    (400, "speed", lambda c: synthesize(c, speed=0)),
    (400, "no [MASK]", lambda c: fill(c, input="Red")),
    (400, "input", lambda c: fill(c, text="[MASK]")),
    (400, "not JSON", lambda c: c.post("/fill-mask", content=b'{"input": "\xff', cast_to=object)),
]


def test_bad_requests_get_openais_errors(client, site):
    for status, message, request in BAD_REQUESTS:
        with pytest.raises(openai.APIStatusError) as caught:
            request(client)
        assert (caught.value.status_code, caught.value.type) == (status, "invalid_request_error")
        assert message in caught.value.body["message"]
    with pytest.raises(openai.AuthenticationError):
        transcribe(connect(site, "guess"))
    assert transcribe(client).text


@pytest.mark.parametrize(
    ("host", "origin", "admitted"),
    [
        ("models:8000", None, True),
        ("localhost:8000", "http://localhost:8000", True),
        ("[::1]:8000", "http://[::1]:8000", True),
        ("127.0.0.1:8000", "http://127.0.0.1:3000", False),
        ("127.0.0.1:8000", "null", False),
        ("example.org:8000", "http://example.org:8000", False),
    ],
)
def test_without_a_key_other_sites_pages_are_refused(host, origin, admitted):
    headers = {"host": host} | ({"origin": origin} if origin else {})
    assert (Guard(None, "").check_access(headers) is None) == admitted


def test_the_queue_and_the_bodys_size_and_time_are_bounded(monkeypatch):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", 0.05)
    scope, statuses = {"type": "http", "method": "POST", "path": "/v1/a", "headers": []}, []

    async def app(scope, receive, send):
        try:
            while True:
                await receive()
        except ApiError as refusal:
            statuses.append(refusal.status)

    async def send(message):
        statuses.extend([message["status"]] if "status" in message else [])

    async def endless():
        return {"type": "http.request", "body": bytes(1000), "more_body": True}

    async def crowd(guard):
        silent = asyncio.Event().wait
        await asyncio.gather(*(guard(scope, silent, send) for _ in range(limits.MAX_REQUESTS + 1)))
        await guard(scope, endless, send)

    asyncio.run(crowd(Guard(app, "")))
    assert statuses == [503, *[408] * limits.MAX_REQUESTS, 413]


def test_mistakes_in_the_command(cli, served):
    ears = served / "ears"
    assert "both named ears" in cli("serve", ears, ears / "model", status=2)[1]
    assert "None of these models" in cli("serve", ears, "--flow.steps", 2, status=2)[1]
