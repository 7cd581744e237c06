"""From the model's output to a waveform, through whichever vocoder the settings name."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.audio.mel import griffin_lim, mel_to_linear
from trainloom.models.matmul_stft import MatmulStft
from trainloom.models.vocoders import BUILT_IN, SOURCE_FILTER
from trainloom.models.vocos import Vocos
from trainloom.recipes.flow_tts.config import FlowTtsConfig
from trainloom.recipes.flow_tts.model import FlowTtsModel
from trainloom.recipes.flow_tts.stats import CorpusStats

MAX_LOG_MEL = 10  # far above speech. It keeps an untrained model's waveform finite.


class Vocoding(nn.Module):
    """It can be traced. ONNX has no complex numbers, so a trace gets its FFTs as products."""

    def __init__(self, config: FlowTtsConfig, stats: CorpusStats, model: FlowTtsModel) -> None:
        super().__init__()
        self.mel, self.deviation = config.mels, stats.deviation
        self.mean = nn.Buffer(torch.tensor(stats.mean))
        self.filters = nn.Buffer(torch.from_numpy(self.mel.filters))
        self.stft = MatmulStft(self.mel.fft, self.mel.hop)
        self.source_filter = model.vocoder if config.vocoder == SOURCE_FILTER else None
        self.vocos = None if config.vocoder in BUILT_IN else Vocos.open(config.vocoder, self.mel)

    def forward(
        self, standardised: Tensor, pitch: Tensor, noise_like: Callable[[Tensor], Tensor]
    ) -> Tensor:
        mels = (standardised.float() * self.deviation + self.mean).nan_to_num(0, 0, 0)
        mels = mels.clamp(max=MAX_LOG_MEL)
        if self.source_filter:
            noise = noise_like(mels[:, :1].expand(-1, self.mel.hop))
            return self.source_filter(mels[None], pitch.nan_to_num(0, 0, 0)[None], noise[None])
        if self.vocos:
            return self.stft.inverse(self.stft.polar(*self.vocos(mels)))
        if not torch.jit.is_tracing():  # type: ignore[attr-defined]
            return griffin_lim(mels, self.mel)
        magnitudes = mel_to_linear(mels, self.filters)
        return self.stft.griffin_lim(magnitudes, torch.rand_like(magnitudes) * 2 * np.pi)
