"""Settings and presets of the asr recipe."""

import os
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from trainloom.audio.config import CorpusConfig, FeatureConfig
from trainloom.engine.config.schema import (
    BatchConfig,
    Config,
    NonNegativeInt,
    OptimConfig,
    ScheduleConfig,
    ValidationConfig,
    setting,
)
from trainloom.errors import TrainloomError
from trainloom.recipes.asr.sections import (
    PRETRAINED,
    AugmentConfig,
    DecodeConfig,
    EncoderConfig,
    ModelConfig,
    SelfTrainingConfig,
    TextConfig,
    Wav2Vec2Config,
)


@dataclass(frozen=True)
class AsrConfig(Config):
    model_sections: ClassVar[tuple[str, ...]] = ("model", "wav2vec2", "encoder", "features", "text")

    init_alphabet: str | None = setting(None, "The characters of a .pth --init, in their order.")
    freeze_blocks: NonNegativeInt | None = setting(None, "Freeze the stem and the first N blocks.")
    untranscribed: str | None = setting(
        None, "A folder of recordings without transcripts, for self-training.", free=True
    )
    hold_out_speakers: bool = setting(
        True, "Validate on whole speakers, if there are eight or more.", legacy=False
    )
    model: ModelConfig = ModelConfig()
    wav2vec2: Wav2Vec2Config = Wav2Vec2Config()
    encoder: EncoderConfig = EncoderConfig()
    features: FeatureConfig = FeatureConfig()
    text: TextConfig = TextConfig()
    corpus: CorpusConfig = CorpusConfig()
    augment: AugmentConfig = AugmentConfig()
    decode: DecodeConfig = DecodeConfig()
    self_training: SelfTrainingConfig = SelfTrainingConfig()

    @property
    def has_frozen_encoder(self) -> bool:
        """If so the encoder is an asset, its features are cached, and the model is the head."""
        return self.encoder.tune == "frozen"

    def completed(self) -> Self:
        config = self
        if self.untranscribed:
            config = replace(
                config,
                untranscribed=os.path.abspath(os.path.expanduser(self.untranscribed)),
                self_training=replace(self.self_training, rounds=self.self_training.rounds or 2),
            )
        if self.model.architecture == "whisper" and self.encoder.tune is None:
            import torch

            on_cuda = self.hardware.device in ("auto", "cuda") and torch.cuda.is_available()
            encoder = replace(self.encoder, tune="all" if on_cuda else "frozen")
            config = replace(config, encoder=encoder)
        return config

    def check(self) -> None:
        super().check()
        if self.model.taps % 2 == 0:
            raise TrainloomError("--model.taps must be odd, so that a kernel has a centre.")
        if self.model.architecture == "quartznet" and self.model.depth % 5:
            raise TrainloomError("quartznet needs a --model.depth of 5, 10 or 15.")
        if self.model.members > 1 and self.model.architecture != "gated-conv":
            raise TrainloomError("Only gated-conv forms ensembles. Drop --model.members.")
        if self.model.architecture == "crnn" and self.features.mels != 32:
            raise TrainloomError("crnn needs --features.mels 32.")
        if (self.model.architecture in PRETRAINED) != (self.features.style == "waveform"):
            raise TrainloomError(
                f"{', '.join(PRETRAINED)}, and only those, need --features.style waveform."
            )
        if self.self_training.rounds and not self.untranscribed:
            raise TrainloomError("--self-training.rounds needs --untranscribed DIR to learn from.")
        self._check_encoder()
        if self.model.architecture == "wav2vec2":
            self._check_wav2vec2()
        depths = {"crnn": 7, "whisper": max(self.encoder.layers, default=0)}
        blocks = depths.get(self.model.architecture, self.model.depth)
        if (self.freeze_blocks or 0) > blocks:
            raise TrainloomError(f"This model has {blocks} blocks. Lower --freeze-blocks.")

    def _check_encoder(self) -> None:
        architecture, augment, tune = self.model.architecture, self.augment, self.encoder.tune
        if architecture in PRETRAINED and (
            augment.alters_spectrum or augment.cutout_probability or augment.equalize
        ):
            raise TrainloomError(
                f"{architecture} takes raw audio, so noise, frequency shift, cutout and equalising "
                "do not apply. Set them to 0."
            )
        if architecture == "whisper" and not self.encoder.layers:
            raise TrainloomError(
                "The head needs --encoder.layers. Give --init openai/whisper-small without "
                "--preset, and they are chosen."
            )
        if architecture == "whisper" and self.features.normalize != "all_features":
            raise TrainloomError("whisper takes standardised samples. Drop --features.normalize.")
        if tune == "frozen" and architecture != "whisper":
            raise TrainloomError("--encoder.tune frozen is for Whisper. Use --freeze-blocks N.")
        if tune == "frozen" and (self.freeze_blocks is not None or augment.mix_probability):
            raise TrainloomError(
                "--freeze-blocks and --augment.mix-probability act on Whisper's encoder, "
                "which is frozen. Drop them, or give --encoder.tune all."
            )
        has_adapters = self.wav2vec2.adapter and self.wav2vec2.norm_first
        if tune == "adapters" and not (architecture == "wav2vec2" and has_adapters):
            raise TrainloomError("This model has no adapters, as MMS has. Drop --encoder.tune.")

    def _check_wav2vec2(self) -> None:
        wav2vec2 = self.wav2vec2
        if self.model.width % wav2vec2.heads or self.model.width % wav2vec2.position_groups:
            raise TrainloomError("--wav2vec2.heads and .position-groups must divide --model.width.")
        if len(wav2vec2.stem_widths) != 7:
            raise TrainloomError("--wav2vec2.stem-widths needs seven values.")


_SMALL = AsrConfig(
    budget="10m",
    batch=BatchConfig(size=None, length=32.0),
    optim=OptimConfig(name="muon", lr=8e-3, weight_decay=0.125, betas=(0.9, 0.98)),
    schedule=ScheduleConfig(
        name="warmup-stable-cosine", warmup_steps=50, stable_steps=None, stable_ratio=0.3
    ),
    model=ModelConfig(dropout=0.05),
    features=FeatureConfig(level=0.05),
    augment=AugmentConfig(
        stretch=0.2,
        stretch_probability=1.0,
        equalize=0.1,
        frequency_masks=2,
        frequency_mask_share=0.2,
        time_masks=0,
        time_masks_per_second=2.5,
        time_mask_share=0.2,
        time_mask_seconds=0.1,
        pause_probability=0.15,
        non_speech_probability=0.01,
        consistency=0.3,
        draft_noise=0.7,
    ),
)
_PUBLISHED = AsrConfig(
    epochs=300,
    batch=BatchConfig(size=44),
    optim=OptimConfig(name="sgd", lr=5e-3, weight_decay=1e-5, clip_norm=100.0),
    schedule=ScheduleConfig(name="noam", warmup_steps=2000, min_lr=1e-5),
    validation=ValidationConfig(batch_size=22),
    corpus=CorpusConfig(max_seconds=16.7),
    augment=AugmentConfig(
        noise_probability=0.5,
        frequency_shift_probability=0.7,
        cutout_probability=0.5,
        time_shift_probability=0.7,
        noise_clips=None,
    ),
)
_SINGLE_SPEAKER = AugmentConfig(cutout_holes=8, cutout_probability=0.5, mask_probability=0.5)
_PUBLISHED_PRESETS = {
    **{
        f"quartznet{depth}x5": replace(_PUBLISHED, model=ModelConfig("quartznet", depth=depth))
        for depth in (5, 10, 15)
    },
    "crnn": replace(
        _PUBLISHED,
        model=ModelConfig("crnn"),
        features=FeatureConfig(mels=32, log_guard=1e-20),
    ),
}
_WAV2VEC2 = AsrConfig(
    epochs=20,
    freeze_blocks=0,
    batch=BatchConfig(size=None, length=64.0, bucket=True),
    optim=OptimConfig(lr=1e-4, lr_by_module={"head": 3e-3}, betas=(0.9, 0.98)),
    schedule=replace(_SMALL.schedule, warmup_steps=None, warmup_ratio=0.1),
    model=ModelConfig("wav2vec2", width=768, depth=12, dropout=0.05),
    features=FeatureConfig("waveform"),
    augment=AugmentConfig(
        frequency_mask_share=0.1,
        time_masks=0,
        time_masks_per_second=0.5,
        time_mask_share=0.2,
        time_mask_seconds=0.3,
        pause_probability=0.1,
        non_speech_probability=0.01,
    ),
)

PRESETS: dict[str, AsrConfig] = {
    "tiny": replace(
        _SMALL,
        budget=None,
        steps=20,
        model=ModelConfig(width=32, depth=2),
        batch=BatchConfig(size=8),
        optim=replace(_SMALL.optim, lr=1e-2),
        schedule=ScheduleConfig(warmup_steps=5),
        augment=replace(
            _SMALL.augment,
            frequency_mask_share=0.1,
            time_masks_per_second=1.0,
            pause_probability=0.0,
            non_speech_probability=0.0,
        ),
    ),
    "small": _SMALL,
    "ensemble": replace(
        _SMALL,
        budget="30m",
        model=replace(_SMALL.model, members=4),
        batch=BatchConfig(size=None, length=64.0),
        optim=replace(_SMALL.optim, lr=1.1e-2, weight_decay=0.16),
    ),
    "base": replace(
        _SMALL,
        budget=None,
        epochs=100,
        model=ModelConfig(width=512, depth=24, taps=9, dropout=0.1),
        batch=BatchConfig(size=None, length=600.0),
        optim=replace(_SMALL.optim, lr=2e-3, weight_decay=0.05),
        schedule=replace(_SMALL.schedule, warmup_steps=None, warmup_ratio=0.03),
    ),
    **_PUBLISHED_PRESETS,
    **{
        f"{name}-single-speaker": replace(config, augment=_SINGLE_SPEAKER)
        for name, config in _PUBLISHED_PRESETS.items()
    },
    "whisper": replace(
        _SMALL,
        budget="30m",
        model=ModelConfig("whisper", width=192, depth=8, dropout=0.1),
        batch=BatchConfig(size=None, length=64.0),
        features=FeatureConfig("waveform"),
        augment=AugmentConfig(
            stretch=0.15,
            stretch_probability=1.0,
            frequency_masks=0,
            time_masks=0,
            time_masks_per_second=2.5,
            time_mask_share=0.2,
            time_mask_seconds=0.12,
            channel_dropout=0.25,
            non_speech_probability=0.01,
            consistency=0.3,
            draft_noise=0.7,
        ),
    ),
    "wav2vec2": _WAV2VEC2,
    "wav2vec2-bert": replace(
        _WAV2VEC2,
        optim=replace(_WAV2VEC2.optim, lr=5e-5),
        model=ModelConfig("wav2vec2-bert", width=1024, depth=24, dropout=0.05),
        features=FeatureConfig("waveform", normalize="no"),
    ),
    "omniasr": replace(
        _WAV2VEC2,
        optim=replace(_WAV2VEC2.optim, lr=1e-5),
        model=ModelConfig("omniasr", width=1024, depth=24, dropout=0.05),
        features=FeatureConfig("waveform", normalize="no"),
    ),
}
