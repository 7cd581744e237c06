"""OpenAI's embeddings route, and those for labels and tags."""

import base64
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from fastapi import APIRouter, Request, Response
from starlette.responses import JSONResponse

from trainloom.recipes.spec import TaskName
from trainloom.serve import limits
from trainloom.serve.errors import ApiError
from trainloom.serve.models import Models, choose
from trainloom.serve.requests import parse_body
from trainloom.tasks.predictor import Prediction, Predictor

TEXTS_PER_TURN = 16  # other requests go between the parts of a long list


class Texts(msgspec.Struct):
    input: str | Annotated[list[Any], msgspec.Meta(min_length=1, max_length=limits.MAX_TEXTS)]
    model: str | None = None


class Embeddings(Texts):
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


def text_routes(models: Models) -> APIRouter:
    router = APIRouter()

    async def predict(
        request: Request, body: Texts, task: TaskName
    ) -> tuple[str, list[Prediction]]:
        predictor = choose(predictors := models.predictors[task], body.model, task)
        texts = [body.input] if isinstance(body.input, str) else body.input
        for number, text in enumerate(texts, 1):
            if not isinstance(text, str):
                message = "Send texts, and not token ids: this model has a tokenizer of its own."
                raise ApiError(400, message, "input")
            if not text.strip() or len(text) > limits.MAX_DOCUMENT_CHARACTERS:
                limit = f"1 to {limits.MAX_DOCUMENT_CHARACTERS:,} characters"
                raise ApiError(400, f"Text {number} must have {limit}.", "input")
        predictions: list[Prediction] = []
        for start in range(0, len(texts), TEXTS_PER_TURN):
            part = texts[start : start + TEXTS_PER_TURN]
            predictions += await models.scheduler.run_batched(
                _in_parts(predictor), part, len(part) / TEXTS_PER_TURN, request.is_disconnected
            )
        return next(name for name in predictors if predictors[name] is predictor), predictions

    @router.post("/v1/classify")
    async def classify(request: Request) -> Response:
        return _listed(*await predict(request, await parse_body(request, Texts), "classify"))

    @router.post("/v1/tag")
    async def tag(request: Request) -> Response:
        return _listed(*await predict(request, await parse_body(request, Texts), "tag"))

    @router.post("/v1/embeddings")
    async def embed(request: Request) -> Response:
        body = await parse_body(request, Embeddings)
        name, predictions = await predict(request, body, "embed")
        if body.dimensions not in (None, width := len(predictions[0]["embedding"])):
            raise ApiError(400, f"This model's embeddings have {width} dimensions.", "dimensions")
        tokens = sum(prediction.pop("tokens", 0) for prediction in predictions)
        for prediction in predictions:
            prediction["object"] = "embedding"
            if body.encoding_format == "base64":
                raw = np.array(prediction["embedding"], "<f4").tobytes()
                prediction["embedding"] = base64.b64encode(raw).decode()
        return _listed(name, predictions, usage={"prompt_tokens": tokens, "total_tokens": tokens})

    return router


@functools.cache
def _in_parts(
    predictor: Predictor[Any, Any],
) -> Callable[[Sequence[list[str]]], list[list[Prediction]]]:
    """Predicts several requests' texts in one batch."""

    def predict(parts: Sequence[list[str]]) -> list[list[Prediction]]:
        predictions = iter(predictor.predict([text for part in parts for text in part]))
        return [list(itertools.islice(predictions, len(part))) for part in parts]

    return predict


def _listed(model: str, predictions: list[Prediction], **more: object) -> Response:
    data = [{"index": index, **prediction} for index, prediction in enumerate(predictions)]
    return JSONResponse({"object": "list", "model": model, "data": data, **more})
