"""Settings and presets of the asr recipe."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from trainloom.audio.config import CorpusConfig, FeatureConfig
from trainloom.engine.config import (
    BatchConfig,
    BelowOne,
    Config,
    Count,
    NonNegative,
    OptimConfig,
    ScheduleConfig,
    Share,
    ValidationConfig,
    Whole,
    setting,
)
from trainloom.errors import TrainloomError


@dataclass(frozen=True)
class ModelConfig:
    architecture: Literal["gated-conv", "quartznet", "crnn"] = setting("gated-conv", "The design.")
    width: Count = setting(128, "Channels of gated-conv. Multiples of 16 are fastest.")
    depth: Count = setting(10, "Blocks of gated-conv, or of quartznet: 5, 10 or 15.")
    taps: Count = setting(7, "Kernel size of gated-conv, in 40 ms frames. Odd.")
    dropout: BelowOne = setting(0.0, "Dropout in gated-conv and quartznet.")


@dataclass(frozen=True)
class TextConfig:
    lowercase: bool = setting(True, "Fold transcripts to lower case.")
    keep: str = setting("", "Punctuation to keep in transcripts.")


@dataclass(frozen=True)
class AugmentConfig:
    stretch: Annotated[float, Meta(ge=0, le=0.5)] = setting(0.1, "Largest change of duration.")
    stretch_probability: Share = setting(0.5, "Share of clips that are stretched.")
    equalize: NonNegative = setting(0.0, "Size of random gains across frequency, in deviations.")
    frequency_masks: Whole = setting(1, "Bands of mel bins masked in each clip.")
    frequency_mask_share: Share = setting(0.3, "Widest band, as a share of the bins.")
    time_masks: Whole = setting(1, "Spans masked in each clip.")
    time_masks_per_second: NonNegative = setting(0.0, "More spans, in proportion to its duration.")
    time_mask_share: Share = setting(0.1, "Longest span, as a share of the clip.")
    time_mask_seconds: NonNegative | None = setting(None, "Longest span, in seconds.")
    consistency: NonNegative = setting(
        0.0, "Train on two differently masked views, pulled together with this weight."
    )
    draft_noise: NonNegative = setting(0.0, "Scale of Gumbel noise on the draft of gated-conv.")


@dataclass(frozen=True)
class AsrConfig(Config):
    model_sections: ClassVar[tuple[str, ...]] = ("model", "features", "text")

    model: ModelConfig = ModelConfig()
    features: FeatureConfig = FeatureConfig()
    text: TextConfig = TextConfig()
    corpus: CorpusConfig = CorpusConfig()
    augment: AugmentConfig = AugmentConfig()

    def check(self) -> None:
        super().check()
        if self.model.taps % 2 == 0:
            raise TrainloomError("--model.taps must be odd, so that a kernel has a centre.")
        if self.model.architecture == "quartznet" and self.model.depth % 5:
            raise TrainloomError("quartznet needs a --model.depth of 5, 10 or 15.")
        if self.model.architecture == "crnn" and self.features.mels != 32:
            raise TrainloomError("crnn needs --features.mels 32.")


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
    schedule=ScheduleConfig(name="noam", warmup_steps=2000),
    validation=ValidationConfig(batch_size=22),
    corpus=CorpusConfig(max_seconds=16.7),
)

PRESETS = {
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
    "base": replace(
        _SMALL,
        budget=None,
        epochs=100,
        model=ModelConfig(width=512, depth=24, taps=9, dropout=0.1),
        batch=BatchConfig(size=None, length=600.0),
        optim=replace(_SMALL.optim, lr=2e-3, weight_decay=0.05),
        schedule=replace(_SMALL.schedule, warmup_steps=None, warmup_ratio=0.03),
    ),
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
