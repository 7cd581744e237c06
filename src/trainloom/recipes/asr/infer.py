"""Using a trained recogniser."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from trainloom.audio.decode import BadAudio, read_audio
from trainloom.audio.features import standardize
from trainloom.engine.hardware import Hardware
from trainloom.engine.memory import out_of_memory
from trainloom.errors import TrainloomError
from trainloom.recipes.asr.data import log_mel
from trainloom.recipes.asr.decode import greedy_decode
from trainloom.recipes.asr.recipe import Asr


@dataclass(frozen=True)
class Transcriber:
    recipe: Asr
    model: nn.Module
    hardware: Hardware

    @torch.no_grad()
    def transcribe(self, path: Path) -> str:
        encoder = log_mel(self.recipe.config)
        try:
            samples = read_audio(path, encoder.sample_rate)
        except BadAudio as fault:
            raise TrainloomError(f"{path}: {fault}") from None
        features = standardize(encoder(samples), self.recipe.config.features.normalize)
        on_device = torch.from_numpy(features).to(self.hardware.device)
        with out_of_memory(f"Cut {path} into shorter files."):
            logits, packing, _ = self.model(on_device, np.array([len(features)]))
        return greedy_decode(logits, packing, self.recipe.alphabet)[0]
