"""The routes for embeddings, labels and tags."""

import numpy as np
import openai
import pytest
from openai.types import CreateEmbeddingResponse

import trainloom
from tests.serve.names import KEY

TEXTS = [f"the foxes {'jump ' * n}" for n in range(20)]


@pytest.fixture
def client(text_site):
    return openai.OpenAI(base_url=f"{text_site}/v1", api_key=KEY, max_retries=0)


def test_openais_client_gets_the_models_embeddings(client, served_texts):
    expected = [x["embedding"] for x in trainloom.load(served_texts / "embed").predict(TEXTS)]
    reply = client.embeddings.create(model="text-embedding-3-small", input=TEXTS)
    np.testing.assert_allclose([x.embedding for x in reply.data], expected, atol=1e-5)
    raw = client.embeddings.with_raw_response.create(
        model="embed", input=TEXTS[0], encoding_format="float"
    )
    reply = CreateEmbeddingResponse.model_validate_json(raw.content, strict=True)
    assert (reply.model, reply.usage.total_tokens) == ("embed", 4)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input": [[1, 2]]}, "not token ids"),
        ({"input": ["a", " "]}, "Text 2"),
        ({"input": []}, "length"),
        ({"input": "a" * 40_000}, "32,768"),
        ({"input": "a", "dimensions": 3}, "32 dimensions"),
    ],
)
def test_bad_requests(client, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        client.embeddings.create(model="embed", **fields)


def test_labels_and_tags(client, served_texts):
    labels, tags = (
        client.post(f"/{x}", body={"input": TEXTS}, cast_to=object)["data"]
        for x in ("classify", "tag")
    )
    expected = trainloom.load(served_texts / "classify").predict(TEXTS[-1])
    assert labels[-1]["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)
    assert [word["text"] for word in tags[-1]["words"]] == TEXTS[-1].split()
    with pytest.raises(openai.NotFoundError):
        client.post("/tag", body={"input": "a", "model": "embed"}, cast_to=object)
