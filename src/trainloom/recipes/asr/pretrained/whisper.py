"""Whisper's encoder on unpadded clips, and the recogniser that tunes it."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from trainloom.audio.features import HOP, RATE
from trainloom.audio.filters import mel_filters
from trainloom.engine.data.assets import Assets
from trainloom.models import fused_layers, packed_attention
from trainloom.models.conv import round_conv_lengths
from trainloom.models.conv_mel import ConvMel
from trainloom.ops.packing import Packing, SingleSequence
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.encoder_assets import encoder_config, num_whisper_features
from trainloom.recipes.asr.frames import WHISPER_POOLING
from trainloom.recipes.asr.gated_conv import EncoderStem, GatedConv
from trainloom.recipes.asr.output import Output
from trainloom.recipes.asr.pretrained.base import library_config, masked

WINDOW = 400
SPEECH_RMS = 0.05  # clips come standardised, and Whisper learnt from speech at about this level


class UnpaddedEncoder(WhisperEncoder):
    """Gives the outputs of `layers`: each normalised, joined, and averaged to 40 ms frames."""

    def __init__(self, values: Mapping[str, Any], layers: Collection[int]) -> None:
        changes = {"encoder_layers": max(layers), "dropout": 0.0}
        super().__init__(library_config(transformers.WhisperConfig, {**values, **changes}))
        del self.layer_norm
        round_conv_lengths(self)
        packed_attention.use_in(layer.self_attn for layer in self.layers)
        fused_layers.use_in(self.layers)
        self.read_layers = set(layers)
        filters = mel_filters("slaney", self.num_mel_bins, RATE, WINDOW)
        self.mel = ConvMel(np.diag(np.hanning(WINDOW + 1)[:-1]), HOP, filters)

    def forward(
        self, samples: Tensor, lengths: np.ndarray | None, keep_mask: Tensor | None = None
    ) -> tuple[Tensor, Packing]:
        """`samples` is (samples, 1). Returns packed (frames, features)."""
        packing = Packing.from_lengths(lengths, samples.device)
        x, packing = packing.join([self._embed(clip) for clip in packing.split(samples[:, 0])])
        if keep_mask is not None:
            x = masked(x, keep_mask)
        windows = self._windows(packing, x.device)
        if isinstance(windows, SingleSequence):
            positions = torch.arange(x.shape[0], device=x.device) % self.max_source_positions
        else:
            positions = windows.position
        x = self._attend(*windows.rounded_up(x + self.embed_positions(positions)))[: x.shape[0]]
        pairs, packing = packing.windows(x, WHISPER_POOLING, WHISPER_POOLING)
        return pairs.mean(1), packing

    def log_mel(self, clip: Tensor) -> Tensor:
        """Whisper's own features, as (frames, mels)."""
        padded = F.pad(clip[None, None], (WINDOW // 2, WINDOW // 2), "reflect")[0, 0]
        logs = self.mel(padded)[:-1].clamp(min=1e-10).log() / np.log(10)
        return (torch.maximum(logs, logs.max() - 8) + 4) / 4

    def _embed(self, clip: Tensor) -> Tensor:
        x = self.log_mel(clip * SPEECH_RMS).T[None]
        return F.gelu(self.conv2(F.gelu(self.conv1(x))))[0].T

    def _windows(self, packing: Packing, device: torch.device) -> Packing:
        """Whisper has positions for 30 seconds, so a longer clip is attended to in equal parts."""
        if isinstance(packing, SingleSequence):
            return packing
        counts = -(-packing.lengths // self.max_source_positions)
        parts = [
            (length + index) // count
            for length, count in zip(packing.lengths, counts, strict=True)
            for index in range(count)
        ]
        return Packing.from_lengths(np.array(parts), device)

    def _attend(self, x: Tensor, packing: Packing) -> Tensor:
        x, outputs = x[None], []
        for number, layer in enumerate(self.layers, 1):
            x = layer(x, None, packing=packing)
            if number in self.read_layers:
                outputs.append(F.layer_norm(x, [self.config.d_model]))
        return torch.cat(outputs, -1)[0]


class TunedWhisper(GatedConv):
    def __init__(self, config: AsrConfig, num_classes: int, assets: Assets) -> None:
        stem = EncoderStem(num_whisper_features(config, assets), config.model.width)
        super().__init__(config, num_classes, stem)
        self.encoder = UnpaddedEncoder(encoder_config(assets), config.encoder.layers)

    def forward(
        self, samples: Tensor, lengths: np.ndarray | None, keep_mask: Tensor | None = None
    ) -> Output:
        features, packing = self.encoder(samples, lengths, keep_mask)
        return super().forward(features, None if lengths is None else packing.lengths)
