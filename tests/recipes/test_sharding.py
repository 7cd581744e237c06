"""What FSDP2 asks of each recipe."""

import pytest

from tests.processes import Command
from tests.support import metrics, train
from trainloom.engine.learner import Learner


def test_weights_stay_resizable(recipe, data, tmp_path, monkeypatch):
    """No CPU kernel may take a weight's own storage, which FSDP2 must be able to free."""
    accumulate, fixed = Learner.accumulate, []

    def watched(self, work):
        losses = accumulate(self, work)
        weights = self.model.named_parameters()
        fixed.append([name for name, x in weights if not x.untyped_storage().resizable()])
        return losses

    monkeypatch.setattr(Learner, "accumulate", watched)
    train(recipe, data, tmp_path, 1)
    assert fixed == [[]]


@pytest.mark.full
def test_blocks_gathered_in_bf16_follow_a_single_process(recipe, data, tmp_path):
    flags = "--hardware.precision=bf16", "--log.every-steps=1", "--optim.name=sgd", "--valid", data
    single = metrics(train(recipe, data, tmp_path / "single", 3, *flags))
    sharding = "--preset tiny --steps 3 --processes 2 --hardware.shard"
    words = recipe, data, "--out", tmp_path / "sharded", sharding, *flags
    Command(*words, "--hardware.timeout-seconds=40", env={"AS_ON_CUDA": "1"}).finish()
    tolerance = 0.5 if recipe == "speaker" else 0.1  # its batch statistics depend on the split
    for actual, expected in zip(metrics(tmp_path / "sharded"), single, strict=True):
        for key in expected.keys() & {"loss", "valid/loss", "valid/masked_loss", "valid/flow_loss"}:
            assert actual[key] == pytest.approx(expected[key], rel=tolerance)
