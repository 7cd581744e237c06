"""wav2vec 2.0 (with XLS-R, MMS and HuBERT), w2v-BERT 2.0 and Omnilingual ASR."""

from typing import Any

import torch
import transformers
from torch import Tensor

from trainloom.audio import fbank
from trainloom.audio.features import FULL_SCALE
from trainloom.audio.filters import mel_filters
from trainloom.engine.data.assets import Assets
from trainloom.models.conv_mel import ConvMel
from trainloom.ops.packing import Packing
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.encoder_assets import encoder_config
from trainloom.recipes.asr.pretrained.base import (
    LinearCtc,
    library_config,
    on_packed,
    on_padded,
    prepare_for_packing,
    training_values,
)
from trainloom.recipes.asr.sections import WAV2VEC2_KEYS

library: Any = transformers  # whose models have few annotations


class Wav2Vec2(LinearCtc):
    def __init__(self, config: AsrConfig, num_classes: int, assets: Assets) -> None:
        values = {key: getattr(config.wav2vec2, field) for field, key in WAV2VEC2_KEYS.items()}
        # The two compute the same, but only HuBERT can leave that norm out.
        model = library.Wav2Vec2Model if config.wav2vec2.projection_norm else library.HubertModel
        encoder = model(library_config(model.config_class, values | training_values(config)))
        super().__init__(encoder, config.model.width, num_classes, config.model.dropout)
        prepare_for_packing(encoder.encoder.layers)
        # Otherwise it takes the gradient of its samples, even through a frozen stem.
        encoder.feature_extractor._requires_grad = False

    def embed(self, clip: Tensor) -> Tensor:
        features = self.encoder.feature_extractor(clip[None])[0].T
        projected = self.encoder.feature_projection(features)
        return projected[0] if isinstance(projected, tuple) else projected

    def attend(self, frames: Tensor, packing: Packing) -> Tensor:
        transformer, norm_first = self.encoder.encoder, self.encoder.config.do_stable_layer_norm
        x = frames + on_padded(lambda x, _: transformer.pos_conv_embed(x), frames, packing)
        x = transformer.dropout(x if norm_first else transformer.layer_norm(x))
        x = on_packed(transformer.layers, x, packing)
        return transformer.layer_norm(x) if norm_first else x


class Wav2Vec2Bert(LinearCtc):
    def __init__(self, config: AsrConfig, num_classes: int, assets: Assets) -> None:
        values = encoder_config(assets) | training_values(config)
        values["conformer_conv_dropout"] = config.model.dropout
        encoder = library.Wav2Vec2BertModel(library_config(library.Wav2Vec2BertConfig, values))
        width = encoder.config.output_hidden_size if encoder.adapter else config.model.width
        super().__init__(encoder, width, num_classes, config.model.dropout)
        filters = mel_filters("kaldi", fbank.BINS, fbank.RATE, fbank.FFT)
        framing = fbank.windowed(torch.eye(fbank.WINDOW, device="cpu")).numpy()
        self.mel = ConvMel(framing, fbank.HOP, filters)

    def embed(self, clip: Tensor) -> Tensor:
        """Kaldi's filter banks, with each bin standardised, in pairs of frames."""
        banks = self.mel(clip * FULL_SCALE).clamp(min=fbank.FLOOR).log()
        banks = (banks - banks.mean(0)) / (banks.var(0) + 1e-7).sqrt()
        pairs = banks[: banks.shape[0] // 2 * 2].reshape(-1, 2 * fbank.BINS)
        return self.encoder.feature_projection(pairs)[0]

    def attend(self, frames: Tensor, packing: Packing) -> Tensor:
        """Its layers have convolutions and relative positions, which take a padded batch."""
        return on_padded(self._conformer, frames, packing)

    def _conformer(self, x: Tensor, is_frame: Tensor | None) -> Tensor:
        """Left to make the attention mask itself, transformers would wait for the device."""
        conformer = self.encoder.encoder
        x = conformer.dropout(x)
        mask = None if is_frame is None else is_frame[:, None, None]
        positions = conformer.embed_positions(x) if conformer.embed_positions else None
        for layer in conformer.layers:
            x = layer(x, mask, relative_position_embeddings=positions, conv_attention_mask=is_frame)
        return x

    def finish(self, frames: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        if not (adapter := self.encoder.adapter):
            return frames, packing
        return packing.join([adapter(clip[None])[0] for clip in packing.split(frames)])


class Omnilingual(LinearCtc):
    def __init__(self, config: AsrConfig, num_classes: int, assets: Assets) -> None:
        values = encoder_config(assets) | training_values(config)
        encoder = library.OmniASRAudioModel(library_config(library.OmniASRAudioConfig, values))
        super().__init__(encoder, config.model.width, num_classes, config.model.dropout)
        prepare_for_packing(encoder.layers)

    def embed(self, clip: Tensor) -> Tensor:
        clip = clip - clip.mean()
        return self.encoder.subsampling((clip / (clip.square().mean() + 1e-5).sqrt())[None, None])[
            0
        ]

    def attend(self, frames: Tensor, packing: Packing) -> Tensor:
        x = on_padded(lambda x, _: self.encoder.encode_positions(x), frames, packing)
        return self.encoder.layer_norm(on_packed(self.encoder.layers, x, packing))
