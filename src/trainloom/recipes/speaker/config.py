"""Settings and presets of the speaker recipe."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

from msgspec import Meta

from trainloom.audio.config import CorpusConfig
from trainloom.engine.config.schema import (
    BatchConfig,
    Config,
    Depth,
    Fraction,
    OptimConfig,
    Positive,
    ScheduleConfig,
    Width,
    setting,
)


@dataclass(frozen=True)
class ModelConfig:
    planes: Width = setting(32, "Channels of the 2-D convolutions.")
    growth: Width = setting(32, "Channels that each dense layer adds.")
    layers: tuple[Depth, Depth, Depth] = setting((12, 24, 16), "Dense layers of the three blocks.")
    embedding: Width = setting(192, "Size of an embedding.")


@dataclass(frozen=True)
class LossConfig:
    crop_seconds: Annotated[float, Meta(ge=0.1, le=3600)] = setting(
        3.0, "Duration of each clip's two training crops."
    )
    margin: Fraction = setting(0.2, "Additive angular margin, in radians.")
    scale: Positive = setting(32.0, "Factor from cosines to logits.")


@dataclass(frozen=True)
class SpeakerConfig(Config):
    model_sections: ClassVar[tuple[str, ...]] = ("model",)

    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()
    corpus: CorpusConfig = CorpusConfig(max_seconds=600.0)


_SMALL = SpeakerConfig(
    budget="5m",
    model=ModelConfig(planes=8, growth=16, layers=(2, 4, 2), embedding=64),
    loss=LossConfig(crop_seconds=1.0),
    batch=BatchConfig(size=16),
    optim=OptimConfig(lr=3e-3, weight_decay=0.05),
    schedule=ScheduleConfig(name="cosine", warmup_steps=20),
)
_PUBLISHED = SpeakerConfig(
    epochs=75,
    batch=BatchConfig(size=128),
    optim=OptimConfig(name="sgd", lr=0.1, weight_decay=1e-4, clip_norm=None),
    schedule=ScheduleConfig(name="cosine", warmup_steps=None, warmup_ratio=0.03, min_lr=1e-4),
)

PRESETS: dict[str, SpeakerConfig] = {
    "tiny": replace(
        _SMALL,
        budget=None,
        steps=20,
        model=ModelConfig(planes=2, growth=4, layers=(1, 1, 1), embedding=8),
        batch=BatchConfig(size=8),
        optim=OptimConfig(lr=1e-2),
        schedule=ScheduleConfig(warmup_steps=5),
    ),
    "small": _SMALL,
    "campplus": _PUBLISHED,
    "campplus-512": replace(_PUBLISHED, model=ModelConfig(embedding=512)),
}
