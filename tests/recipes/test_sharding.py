"""No CPU kernel takes a weight's own storage, which FSDP2 must be able to free."""

from tests.support import train
from trainloom.engine.learner import Learner


def test_weights_stay_resizable(recipe, data, tmp_path, monkeypatch):
    accumulate, fixed = Learner.accumulate, []

    def watched(self, work):
        losses = accumulate(self, work)
        weights = self.model.named_parameters()
        fixed.append([name for name, x in weights if not x.untyped_storage().resizable()])
        return losses

    monkeypatch.setattr(Learner, "accumulate", watched)
    train(recipe, data, tmp_path, 1)
    assert fixed == [[]]
