"""A predicted mean opinion score, from 1 to 5, by Distill-MOS (Stahl and Gamper, 2025)."""

import contextlib
import io
import sys
import types

import torch

from trainloom.audio.decode import Audio
from trainloom.errors import import_optional

RATE = 16_000


class MosPredictor:
    def __init__(self, device: torch.device) -> None:
        # The package imports torchaudio for its own command line alone, and PyPI's torchaudio
        # does not load beside a PyTorch that was built for CPUs.
        placeholder = types.ModuleType("torchaudio")
        sys.modules.setdefault("torchaudio", placeholder)
        try:
            distillmos = import_optional("distillmos", "--mos")
        finally:
            if sys.modules["torchaudio"] is placeholder:
                del sys.modules["torchaudio"]
        with contextlib.redirect_stdout(io.StringIO()):  # it prints where its weights are
            self._model = distillmos.ConvTransformerSQAModel().to(device).eval()
        self._device = device

    @torch.no_grad()
    def __call__(self, audio: Audio) -> float:
        samples = torch.tensor(audio.resampled(RATE), dtype=torch.float32, device=self._device)
        return float(self._model(samples[None]))
