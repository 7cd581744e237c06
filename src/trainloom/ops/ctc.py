"""CTC loss of packed sequences, one value per sequence. Class 0 is the blank.

logits are (frames, classes). A label sequence too long for its frames has an infinite loss.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.ops import ctc_cpu
from trainloom.ops.packing import Packing, upload


def ctc_loss(logits: Tensor, packing: Packing, labels: Sequence[np.ndarray]) -> Tensor:
    """(sequences,) losses, from PyTorch's CUDA kernel or from the CPU kernel."""
    # CUDA's CTC gradient is not deterministic, and MPS has no CTC in some supported releases.
    if logits.is_cuda and not torch.are_deterministic_algorithms_enabled():
        return ctc_reference(logits.float(), packing, labels)
    loss: Tensor = _CpuCtc.apply(logits.float().cpu(), packing, labels)
    return loss.to(logits.device)


def ctc_reference(logits: Tensor, packing: Packing, labels: Sequence[np.ndarray]) -> Tensor:
    """`F.ctc_loss` on a padded batch."""
    log_probs = packing.pad(logits.log_softmax(-1)).transpose(0, 1)
    targets = upload(np.concatenate(labels).astype(np.int64), logits.device)
    label_lengths = torch.tensor([len(sequence) for sequence in labels])
    lengths = torch.from_numpy(packing.lengths)
    return F.ctc_loss(log_probs, targets, lengths, label_lengths, reduction="none")


class _CpuCtc(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, packing: Packing, labels: Sequence[np.ndarray]) -> Tensor:
        logits = logits.detach()
        loss, grad = logits.new_empty(len(labels)), logits.new_empty(logits.shape)
        ctc_cpu.forward_backward(
            logits.softmax(-1, dtype=torch.float64).numpy(),
            packing.offsets,
            np.concatenate(labels).astype(np.int64),
            np.cumsum([0, *map(len, labels)]),
            loss.numpy(),
            grad.numpy(),
        )
        # NaN marks a transcript so unlikely that it underflowed. Recompute it in log space.
        for i in np.flatnonzero(np.isnan(loss.numpy())).tolist():
            rows = slice(packing.offsets[i], packing.offsets[i + 1])
            with torch.enable_grad():
                sequence_logits = logits[rows].double().requires_grad_()
                single = Packing.from_lengths(packing.lengths[i : i + 1], sequence_logits.device)
                sequence_loss = ctc_reference(sequence_logits, single, labels[i : i + 1]).sum()
                loss[i] = sequence_loss.detach()
                grad[rows] = torch.autograd.grad(sequence_loss, sequence_logits)[0]
        ctx.save_for_backward(grad)
        ctx.sequence_ids = packing.sequence_ids.cpu()
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * upstream[ctx.sequence_ids, None], None, None
