import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainloom.ops.ctc import ctc_loss, ctc_reference
from trainloom.ops.packing import Packing
from trainloom.recipes.asr.frames import frames_needed

CPU = torch.device("cpu")


def compare(logits, lengths, labels, device=CPU):
    results = []
    for implementation, x in ((ctc_loss, logits.to(device)), (ctc_reference, logits.double())):
        x = x.detach().requires_grad_()
        loss = implementation(x, Packing.from_lengths(np.array(lengths), x.device), labels)
        (grad,) = torch.autograd.grad(loss, x, torch.arange(1, len(labels) + 1).to(loss))
        results.append((loss.cpu().float(), grad.cpu().float()))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-5)


@given(
    clips=st.lists(
        st.tuples(st.lists(st.integers(1, 3), max_size=12), st.integers(0, 20)),
        min_size=1,
        max_size=4,
    ),
    sharpness=st.sampled_from([0.0, 1.0, 10.0, 300.0]),
)
def test_equals_pytorch(clips, sharpness):
    labels = [np.array(sequence, np.int64) for sequence, _ in clips]
    lengths = [
        max(frames_needed(sequence) + extra_frames, 1)
        for sequence, (_, extra_frames) in zip(labels, clips, strict=True)
    ]
    torch.manual_seed(0)
    compare(sharpness * torch.randn(sum(lengths), 5), lengths, labels)


@pytest.mark.parametrize("blank_bias", [0.0, 6.0, 30.0])
def test_long_clip_with_mostly_blank_predictions(blank_bias):
    torch.manual_seed(0)
    logits = torch.randn(800, 30)
    logits[:, 0] += blank_bias
    compare(logits, [800], [np.random.default_rng(0).integers(1, 30, 300)])


def test_on_each_device(device):
    torch.manual_seed(0)
    compare(torch.randn(30, 5), [20, 10], [np.array([1, 1, 2]), np.array([4])], device)


def test_frames_needed_is_exactly_the_limit():
    labels = np.array([1, 1, 2, 2, 2, 3])
    assert frames_needed(labels) == 9
    loss = ctc_loss(
        torch.zeros(17, 4), Packing.from_lengths(np.array([9, 8]), CPU), [labels, labels]
    )
    assert loss.tolist() == [pytest.approx(9 * np.log(4)), np.inf]
