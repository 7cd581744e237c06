"""Mel energies as a convolution, for features that are computed inside a model or its export."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ConvMel(nn.Module):
    def __init__(self, framing: np.ndarray, hop: int, filters: np.ndarray) -> None:
        """`framing` is the (samples, samples) matrix that windows a frame, as `frame @ framing`.

        `filters` is (FFT bins, mels), which also gives the size of the FFT.
        """
        super().__init__()
        dft = np.fft.rfft(framing.astype(float), 2 * len(filters) - 2).T
        basis = np.concatenate([dft.real, dft.imag])[:, None].astype(np.float32)
        self.hop = hop
        self.basis = nn.Buffer(torch.from_numpy(basis), persistent=False)
        self.filters = nn.Buffer(torch.from_numpy(filters.copy()), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        """(frames, mels), always in fp32. The first frame starts at the first sample."""
        with torch.autocast(samples.device.type, enabled=False):
            spectrum = F.conv1d(samples[None, None], self.basis, stride=self.hop)[0]
            real, imaginary = spectrum.chunk(2)
            return (real.square() + imaginary.square()).T @ self.filters
