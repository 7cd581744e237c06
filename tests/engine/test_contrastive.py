"""A loss over the whole global batch, however the batch is split."""

import pytest
import torch

from benchmarks.training_setup import learner_of, steps_of
from tests.support import distance, make, metrics
from trainloom.cli.main import main
from trainloom.engine.data.randomness import Stream, seed_torch

EXACT = "--hardware.precision=fp32", "--optim.name=sgd", "--log.every-steps=1", "--steps=4"


def test_cached_gradients_equal_those_of_one_graph_with_dropout(pairs):
    flags = {"preset": "tiny", "batch.micro_size": 2, "hardware.precision": "fp32"}
    loader, _ = steps_of("embed", pairs, flags)
    recipe, batch, learner = loader.recipe, loader[0], learner_of(loader.recipe)
    learner.model.network.embeddings.dropout.p = 0.5
    learner.accumulate(batch)
    cached = learner.take_gradients()
    parts = []
    for micro_batch, position, _ in batch.micro_batches:
        seed_torch(learner.hardware.device, recipe.config.seed, Stream.DROPOUT, 0, position)
        parts.append(recipe.represent(learner.model, learner.hardware.move(micro_batch)))
    terms = recipe.contrast({key: torch.cat([part[key] for part in parts]) for key in parts[0]})
    sum(terms[name] / count for name, count in batch.counts.items()).backward()
    assert len(parts) > 2
    torch.testing.assert_close(cached, learner.take_gradients(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "split",
    [
        ["--processes=2", "--batch.micro-size=4"],
        pytest.param(["--processes=2"], marks=pytest.mark.full),
        pytest.param(
            ["--processes=2", "--hardware.shard", "--batch.micro-size=4"], marks=pytest.mark.full
        ),
    ],
)
def test_processes_equal_one(split, pairs, tmp_path):
    """Of the batches of 9, the last has a single pair, so one rank has only a filler."""
    lines = (pairs / "pairs.jsonl").read_text(encoding="utf-8").splitlines()[:19]
    data = make(tmp_path, {"data/a.jsonl": "\n".join(lines)}) / "data"
    for name, flags in {"one": [], "two": split}.items():
        words = ["train", "embed", str(data), "--out", str(tmp_path / name), "--preset=tiny"]
        assert main([*words, *EXACT, "--batch.size=9", "--validation.share=0", *flags]) == 0
    one, two = ([line["loss"] for line in metrics(tmp_path / x)] for x in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-4, abs=1e-6)
    assert distance(tmp_path / "one", tmp_path / "two") < 1e-5
