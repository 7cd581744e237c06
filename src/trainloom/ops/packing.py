"""Packed sequences: concatenated in one (frames, channels) tensor, without padding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Packing:
    """The sequence boundaries. Lengths stay on the host, so reading them needs no GPU sync."""

    lengths: np.ndarray  # (sequences,)
    offsets: np.ndarray  # (sequences + 1,)
    sequence_ids: Tensor  # (frames,) on the device: the sequence that each frame belongs to
    position: Tensor  # (frames,) on the device: each frame's index in its sequence

    @classmethod
    def from_lengths(cls, lengths: np.ndarray | None, device: torch.device) -> "Packing":
        if lengths is None:
            return SingleSequence()
        lengths = lengths.astype(np.int64)
        offsets = np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths)])
        owner = np.repeat(np.arange(len(lengths)), lengths)
        position = np.arange(len(owner)) - offsets[owner]
        return cls(lengths, offsets, upload(owner, device), upload(position, device))

    @classmethod
    def single(cls, x: Tensor) -> "Packing":
        """All of `x` as one sequence."""
        return cls.of_rows(x[None])

    @classmethod
    def of_rows(cls, x: Tensor) -> "Packing":
        """For `x.flatten(0, 1)`. A trace has only one row."""
        tracing = torch.jit.is_tracing()  # type: ignore[attr-defined]
        return cls.from_lengths(None if tracing else np.full(len(x), x.shape[1]), x.device)

    def split(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths.tolist())

    def join(self, sequences: Sequence[Tensor]) -> tuple[Tensor, "Packing"]:
        """Pack the sequences again after `split`. Their lengths may have changed."""
        lengths = np.array([len(sequence) for sequence in sequences])
        return torch.cat(list(sequences)), Packing.from_lengths(lengths, sequences[0].device)

    def pad(self, x: Tensor) -> Tensor:
        """(frames, ...) to (sequences, longest, ...), zero past each sequence's end."""
        padded = x.new_zeros(len(self.lengths), int(self.lengths.max()), *x.shape[1:])
        return padded.index_put((self.sequence_ids, self.position), x)

    def unpad(self, padded: Tensor) -> Tensor:
        """(sequences, longest or more, ...) to (frames, ...)."""
        return padded[self.sequence_ids, self.position]

    def rounded_up(self, x: Tensor) -> tuple[Tensor, "Packing"]:
        """Round the number of frames up by appending one sequence of `rounding` zero frames."""
        if not (pad_rows := padding_rows(len(x))):
            return x, self
        padded = torch.cat([x, x.new_zeros(pad_rows, *x.shape[1:])])
        return padded, Packing.from_lengths(np.append(self.lengths, pad_rows), x.device)

    def apply_framewise(self, layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`layer(x)` for a frame-wise layer, computed with `rounding` extra frames of padding."""
        return layer(torch.cat([x, x.new_zeros(padding_rows(len(x)), *x.shape[1:])]))[: len(x)]

    def windows(
        self, x: Tensor, size: int, stride: int, margin: int = 0
    ) -> tuple[Tensor, "Packing"]:
        """Cut each sequence into ceil(length / stride) windows: (windows, size, channels).

        A window is centred on its `stride` frames. A sequence's edge frames repeat outwards, for
        `margin` more windows at each end.
        """
        result = Packing.from_lengths(-(-self.lengths // stride) + 2 * margin, x.device)
        first = upload(self.offsets[:-1], x.device)[result.sequence_ids, None]
        last = upload(self.offsets[1:] - 1, x.device)[result.sequence_ids, None]
        window_offsets = _window_offsets(size, stride, margin, x.device)
        index = (first + result.position[:, None] * stride + window_offsets).clamp(first, last)
        return x.index_select(0, index.flatten()).unflatten(0, (-1, size)), result


class SingleSequence(Packing):
    """One sequence, whose length is never read. So a model can be exported for any length."""

    def __init__(self) -> None:
        pass

    def split(self, x: Tensor) -> Sequence[Tensor]:
        return [x]

    def join(self, sequences: Sequence[Tensor]) -> tuple[Tensor, Packing]:
        return sequences[0], self

    def rounded_up(self, x: Tensor) -> tuple[Tensor, Packing]:
        return x, self

    def apply_framewise(self, layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return layer(x)

    def windows(self, x: Tensor, size: int, stride: int, margin: int = 0) -> tuple[Tensor, Packing]:
        count = (x.shape[0] + stride - 1) // stride + 2 * margin
        starts = torch.arange(count, device=x.device) * stride
        index = starts[:, None] + _window_offsets(size, stride, margin, x.device)
        return x[index.clamp(min=0).clamp(max=x.shape[0] - 1)], self


def padding_rows(rows: int) -> int:
    """The rows of padding that round `rows` up to one of 8 sizes per power of two.

    oneDNN builds a bf16 kernel for each new shape, which takes longer than a small product, and
    keeps half a megabyte for it.
    """
    return -rows % (1 << max(4, rows.bit_length() - 4))


def _window_offsets(size: int, stride: int, margin: int, device: torch.device) -> Tensor:
    return torch.arange(size, device=device) - max(size - stride, 0) // 2 - margin * stride


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy a host array to the device without waiting for the work queued there."""
    # Only CUDA is known to finish reading an unpinned source before the call returns.
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")
