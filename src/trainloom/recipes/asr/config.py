"""Settings and presets of the asr recipe."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from trainloom.audio.config import CorpusConfig, FeatureConfig
from trainloom.engine.config.schema import (
    MAX_VOCABULARY,
    BatchConfig,
    BelowOne,
    Config,
    Depth,
    Fraction,
    NonNegative,
    NonNegativeInt,
    OptimConfig,
    ScheduleConfig,
    ValidationConfig,
    Width,
    setting,
)
from trainloom.errors import TrainloomError
from trainloom.text.normalize import NORMALIZER, normalize

_MaskCount = Annotated[int, Meta(ge=0, le=10_000)]


@dataclass(frozen=True)
class ModelConfig:
    architecture: Literal["gated-conv", "quartznet", "crnn", "wav2vec2"] = setting(
        "gated-conv", "Model architecture."
    )
    width: Width = setting(128, "Channels of gated-conv and wav2vec2. Multiples of 16 are fastest.")
    depth: Depth = setting(10, "Number of blocks. quartznet has 5, 10 or 15.")
    taps: Width = setting(7, "Kernel size of gated-conv, in 40 ms frames. Odd.")
    dropout: BelowOne = setting(0.0, "Dropout rate. crnn ignores it.")
    members: Depth = setting(
        1, "Ensemble size: copies of gated-conv, trained independently and averaged."
    )


@dataclass(frozen=True)
class Wav2Vec2Config:
    """The rest of the wav2vec2 architecture. --init reads it from the pretrained model."""

    heads: Depth = setting(12, "Attention heads.")
    inner: Width = setting(3072, "Hidden size of the feed-forward layers.")
    stem_widths: tuple[Width, ...] = setting((512,) * 7, "Channels of the stem's convolutions.")
    stem_norm: Literal["group", "layer"] = setting(
        "group", "Normalisation in the convolutional stem."
    )
    stem_bias: bool = setting(False, "Biases in the stem.")
    projection_norm: bool = setting(True, "LayerNorm after the stem.")
    norm_first: bool = setting(False, "Pre-norm blocks instead of post-norm.")
    position_taps: Width = setting(128, "Kernel size of the position embedding.")
    position_groups: Width = setting(16, "Groups of the position embedding.")
    adapter: Width | None = setting(None, "Bottleneck size of MMS's adapters.")


@dataclass(frozen=True)
class DecodeConfig:
    lm: str | None = setting(None, "A word n-gram model: ARPA, plain text or a corpus.")
    beam: Annotated[int, Meta(ge=1, le=10_000)] | None = setting(
        None, "Beam width. If none: 100 with a language model, else greedy."
    )
    lm_weight: Annotated[float, Meta(ge=0, le=5)] = setting(0.75, "Weight of the language model.")
    prior_share: Fraction = setting(
        0.6, "Weight of the character trigram prior that is divided out, relative to lm-weight."
    )
    word_bonus: Annotated[float, Meta(ge=-20, le=20)] = setting(0.0, "Score added for each word.")
    blank_penalty: Annotated[float, Meta(ge=0, le=10)] = setting(
        1.0, "Penalty per blank frame. It offsets the language model's cost per character."
    )


@dataclass(frozen=True)
class TextConfig:
    lowercase: bool = setting(True, "Fold transcripts to lower case.")
    keep: str = setting("", "Punctuation to keep in transcripts.")
    pieces: Annotated[int, Meta(gt=0, le=MAX_VOCABULARY)] | None = setting(
        None, "BPE vocabulary size. If none: characters."
    )
    normalizer: Annotated[int, Meta(ge=1, le=NORMALIZER)] = setting(
        NORMALIZER,
        "Version of the text normaliser. 1 drops marks such as the · of col·lecció.",
        legacy=1,
    )

    def normalize(self, text: str) -> str:
        return normalize(text, self.lowercase, self.keep, self.normalizer)


@dataclass(frozen=True)
class AugmentConfig:
    noise_probability: Fraction = setting(
        0.0, "Share of clips that get white, pink or violet noise."
    )
    frequency_shift: Annotated[int, Meta(ge=0, le=128)] = setting(25, "Largest shift, of 257 bins.")
    frequency_shift_probability: Fraction = setting(0.0, "Share of clips shifted in frequency.")
    cutout_holes: _MaskCount = setting(10, "Cutout holes, of 8 frames by 8 mel bins.")
    cutout_probability: Fraction = setting(0.0, "Share of clips that get cutout.")
    stretch: Annotated[float, Meta(ge=0, le=0.5)] = setting(0.1, "Largest change of duration.")
    stretch_probability: Fraction = setting(0.5, "Share of clips that are stretched.")
    equalize: NonNegative = setting(0.0, "Scale of random equaliser gains, in standard deviations.")
    mask_probability: Fraction = setting(1.0, "Share of clips that get SpecAugment masks.")
    frequency_masks: _MaskCount = setting(1, "Bands of mel bins masked in each clip.")
    frequency_mask_share: Fraction = setting(0.3, "Widest band, as a share of the bins.")
    time_masks: _MaskCount = setting(1, "Time masks in each clip.")
    time_masks_per_second: Annotated[float, Meta(ge=0, le=1000)] = setting(
        0.0, "Additional time masks per second."
    )
    time_mask_share: Fraction = setting(0.1, "Longest time mask, as a share of the clip.")
    time_mask_seconds: NonNegative | None = setting(None, "Longest time mask, in seconds.")
    time_shift: Annotated[float, Meta(ge=0, le=0.5)] = setting(
        0.05, "Largest time shift, as a share of the clip."
    )
    time_shift_probability: Fraction = setting(0.0, "Share of clips shifted in time.")
    mix_probability: Fraction = setting(0.0, "Share of clips mixed with another at low gain.")
    noise_clips: Annotated[int, Meta(ge=0, le=10**6)] | None = setting(
        0, "Noise clips added as non-speech. If none: 5,000, or 100 for under 20,000 examples."
    )
    backgrounds: str | None = setting(None, "A folder of recordings without speech.", free=True)
    consistency: NonNegative = setting(
        0.0, "Weight of a consistency loss (CR-CTC) between two differently masked views."
    )
    draft_noise: NonNegative = setting(
        0.0, "Scale of Gumbel noise on gated-conv's intermediate (draft) logits."
    )

    @property
    def alters_spectrum(self) -> bool:
        """If so the cache holds samples, and log-mels are computed for every batch."""
        return bool(self.noise_probability or self.frequency_shift_probability)


@dataclass(frozen=True)
class AsrConfig(Config):
    model_sections: ClassVar[tuple[str, ...]] = ("model", "wav2vec2", "features", "text")

    init_alphabet: str | None = setting(None, "The characters of a .pth --init, in their order.")
    freeze_blocks: NonNegativeInt | None = setting(None, "Freeze the stem and the first N blocks.")
    model: ModelConfig = ModelConfig()
    wav2vec2: Wav2Vec2Config = Wav2Vec2Config()
    features: FeatureConfig = FeatureConfig()
    text: TextConfig = TextConfig()
    corpus: CorpusConfig = CorpusConfig()
    augment: AugmentConfig = AugmentConfig()
    decode: DecodeConfig = DecodeConfig()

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
        if (self.model.architecture == "wav2vec2") != (self.features.style == "waveform"):
            raise TrainloomError("wav2vec2, and only wav2vec2, needs --features.style waveform.")
        if self.features.style == "waveform":
            self._check_wav2vec2()
        blocks = 7 if self.model.architecture == "crnn" else self.model.depth
        if (self.freeze_blocks or 0) > blocks:
            raise TrainloomError(f"This model has {blocks} blocks. Lower --freeze-blocks.")

    def _check_wav2vec2(self) -> None:
        wav2vec2, augment = self.wav2vec2, self.augment
        if augment.alters_spectrum or augment.cutout_probability or augment.equalize:
            raise TrainloomError(
                "wav2vec2 takes raw audio, so noise, frequency shift, cutout and equalising do "
                "not apply. Set them to 0."
            )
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

PRESETS: dict[str, AsrConfig] = {
    "tiny": replace(
        _SMALL,
        budget=None,
        steps=20,
        model=ModelConfig(width=32, depth=2),
        batch=BatchConfig(size=8),
        optim=replace(_SMALL.optim, lr=1e-2),
        schedule=ScheduleConfig(warmup_steps=5),
        augment=replace(_SMALL.augment, frequency_mask_share=0.1, time_masks_per_second=1.0),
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
    "wav2vec2": AsrConfig(
        epochs=20,
        freeze_blocks=0,
        batch=BatchConfig(size=None, length=64.0),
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
        ),
    ),
}
