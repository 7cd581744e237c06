"""OpenAI's audio routes, the list of models, filling masks, and the try-it page."""

import base64
import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.responses import HTMLResponse, JSONResponse

from trainloom.serve import audio, limits, speech
from trainloom.serve.errors import ApiError
from trainloom.serve.models import Models, choose
from trainloom.serve.requests import parse_body, validate
from trainloom.serve.texts import text_routes

Text = Annotated[str, msgspec.Meta(max_length=limits.MAX_TEXT_CHARACTERS)]


class Transcription(msgspec.Struct):
    model: str | None = None
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    language: str = ""
    stream: Literal["false", "False"] = "false"


class CustomVoice(msgspec.Struct):
    id: str


class Speech(msgspec.Struct):
    input: Text
    model: str | None = None
    voice: str | CustomVoice | None = None
    response_format: Literal["mp3", "opus", "flac", "wav", "pcm"] = "mp3"
    speed: Annotated[float, msgspec.Meta(ge=0.25, le=4)] = 1.0
    stream_format: Literal["audio"] = "audio"
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0


class Masked(msgspec.Struct):
    input: Text
    model: str | None = None
    top: Annotated[int, msgspec.Meta(ge=1, le=100)] = 5


def routes(models: Models) -> APIRouter:
    router, page = APIRouter(), Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    policy = _content_policy(page)
    listed: dict[str, dict[str, Any]] = {
        name: {"id": name, "object": "model", "created": models.started, "owned_by": "trainloom"}
        | {"task": task}
        for name, task in models.tasks.items()
    }
    for name, synthesizer in models.synthesizers.items():
        listed[name]["voices"] = list(synthesizer.speakers)

    @router.get("/")
    async def try_it() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    @router.get("/v1/models")
    async def list_models() -> Response:
        return JSONResponse({"object": "list", "data": list(listed.values())})

    @router.get("/v1/models/{name}")
    async def get_model(name: str) -> Response:
        if name not in listed:
            raise ApiError(404, f"There is no model {name!r:.100}.", "model", "model_not_found")
        return JSONResponse(listed[name])

    @router.post("/v1/audio/transcriptions")
    async def transcribe(request: Request) -> Response:
        try:
            form = await request.form(
                max_files=1, max_fields=32, max_part_size=limits.MAX_JSON_BYTES
            )
        except (ClientDisconnect, ValueError, LookupError):
            raise ApiError(400, "The request is not a whole multipart form.") from None
        try:
            if not isinstance(upload := form.get("file"), UploadFile):
                raise ApiError(400, "Upload the recording itself, as the form's file.", "file")
            body = validate({key: form[key] for key in form if key != "file"}, Transcription)
            transcriber = choose(models.transcribers, body.model, "transcribe")
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "upload")  # the client's name for it plays no part
                await run_in_threadpool(_save_upload, upload, path)
                phrases, seconds = await audio.recognize(
                    models.scheduler, transcriber, path, request.is_disconnected
                )
        finally:
            await form.close()
        return audio.transcript(phrases, body.response_format, seconds, body.language)

    @router.post("/v1/audio/speech")
    async def speak(request: Request) -> Response:
        body = await parse_body(request, Speech)
        synthesizer = choose(models.synthesizers, body.model, "speak")
        voice = body.voice.id if isinstance(body.voice, CustomVoice) else body.voice
        speaking = speech.Speaking(synthesizer, body.input, voice, body.speed, body.seed)
        sentences = speaking.sentences(models.scheduler, request.is_disconnected)
        return await speech.response(speaking, sentences, body.response_format)

    @router.post("/v1/fill-mask")
    async def fill(request: Request) -> Response:
        body = await parse_body(request, Masked)
        encoder = choose(models.encoders, body.model, "fill")
        masks = await models.scheduler.run(
            lambda: encoder.fill(body.input, body.top), request.is_disconnected
        )
        return JSONResponse({"masks": masks})

    router.include_router(text_routes(models))
    return router


def _save_upload(upload: UploadFile, path: Path) -> None:
    with path.open("wb") as file:
        shutil.copyfileobj(upload.file, file)


def _content_policy(page: str) -> str:
    """Only the page's own script runs, and it reaches only this server."""
    script = page.partition("<script>")[2].partition("</script>")[0]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "connect-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"
    )
