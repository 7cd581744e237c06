"""Settings and presets of the rwkv-tts recipe."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, Self

from msgspec import Meta

from trainloom.audio.config import CorpusConfig
from trainloom.audio.symbols import TextConfig
from trainloom.engine.config.schema import (
    MAX_VOCABULARY,
    MAX_WIDTH,
    BatchConfig,
    BelowOne,
    Config,
    Depth,
    NonNegative,
    OptimConfig,
    PositiveInt,
    ScheduleConfig,
    Width,
    setting,
)
from trainloom.models.codecs import FITTED, CodecConfig
from trainloom.storage import hub

HEAD_SIZE = 64
LOOKAHEAD = 2, 1, 0  # the aligned layout shows the symbols this far ahead, in this order


@dataclass(frozen=True)
class ModelConfig:
    width: Annotated[int, Meta(gt=0, le=MAX_WIDTH, multiple_of=HEAD_SIZE)] = setting(
        128, "Hidden size, 64 per head."
    )
    depth: Depth = setting(3, "Number of blocks.")
    ranks: tuple[Width, Width, Width, Width] | None = setting(
        None, "Ranks of the decay, rate, value and gate projections. If none: the official ones."
    )
    text_size: Annotated[int, Meta(ge=0, le=MAX_VOCABULARY)] = setting(
        0, "Minimum rows of the text embedding. It grows to fit the vocabulary."
    )
    dropout: BelowOne = setting(0.0, "Dropout on each block's two residual branches.")

    @property
    def resolved_ranks(self) -> tuple[int, ...]:
        default = (max(32, 32 * round(f * math.sqrt(self.width) / 32)) for f in (2.5, 2.5, 1.7, 5))
        return self.ranks or tuple(default)


@dataclass(frozen=True)
class TokenCorpusConfig(CorpusConfig):
    token_column: str = setting("audio_token", "The column that holds precomputed codec tokens.")


@dataclass(frozen=True)
class LossConfig:
    l2wrap: NonNegative = setting(
        1e-4, "Weight of the L2 penalty on each position's largest logit."
    )
    nameless: BelowOne = setting(
        0.15, "Fraction of examples trained without a speaker token, for --voice."
    )
    stretch: Annotated[float, Meta(ge=0, le=0.5)] = setting(
        0.1, "Maximum relative time stretch, with the fitted codec."
    )


@dataclass(frozen=True)
class SamplingConfig:
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = setting(
        None, "Divides the logits. If none: 0.5, or 1 with the prefix layout.", free=True
    )
    top_k: PositiveInt | None = setting(50, "Sample from the k most likely tokens.", free=True)
    top_p: Annotated[float, Meta(gt=0, le=1)] = setting(
        0.9, "Nucleus sampling: the probability mass to keep.", free=True
    )
    greedy: bool = setting(False, "Always take the most likely token.", free=True)


@dataclass(frozen=True)
class RwkvTtsConfig(Config):
    model_sections: ClassVar[tuple[str, ...]] = ("model", "codec", "text", "layout")

    stage: Literal["sft", "pretrain"] = setting("sft", "pretrain learns from audio alone.")
    layout: Literal["aligned", "prefix"] = setting(
        "aligned", "Each symbol before its own audio, or all the text first.", legacy="prefix"
    )
    speakers: tuple[str, ...] = setting((), "Use only these speakers, as ann,bo.")
    model: ModelConfig = ModelConfig()
    codec: CodecConfig = CodecConfig()
    text: TextConfig = TextConfig()
    corpus: TokenCorpusConfig = TokenCorpusConfig()
    loss: LossConfig = LossConfig()
    sampling: SamplingConfig = SamplingConfig()

    @property
    def ids_per_symbol(self) -> int:
        return len(LOOKAHEAD) if self.layout == "aligned" else 1

    def completed(self) -> Self:
        return replace(
            self, codec=replace(self.codec, name=hub.absolute_if_path(self.codec.name, FITTED))
        )


_SMALL = RwkvTtsConfig(
    budget="10m",
    model=ModelConfig(ranks=(32, 32, 32, 32), dropout=0.2),
    batch=BatchConfig(size=None, length=2000.0),
    optim=OptimConfig(name="muon", lr=6e-3, weight_decay=0.1, betas=(0.9, 0.99), eps=1e-18),
    schedule=ScheduleConfig(
        name="warmup-stable-cosine", warmup_steps=30, stable_steps=None, stable_ratio=0.4
    ),
)
_PUBLISHED = RwkvTtsConfig(
    epochs=100,
    layout="prefix",
    model=ModelConfig(width=128, depth=5, text_size=128),
    codec=CodecConfig("lucadellalib/focalcodec_12_5hz", size=8192),
    batch=BatchConfig(size=128),
    optim=OptimConfig(name="adam", lr=1e-4, weight_decay=1e-4, clip_norm=None),
    sampling=SamplingConfig(greedy=True),
)

PRESETS: dict[str, RwkvTtsConfig] = {
    "tiny": replace(
        _SMALL,
        budget=None,
        steps=20,
        model=ModelConfig(width=64, depth=2, ranks=(8, 8, 8, 8)),
        codec=CodecConfig(size=16, frames=4),
        loss=LossConfig(stretch=0.0),
        batch=BatchConfig(size=8),
        optim=replace(_SMALL.optim, lr=1e-2),
        schedule=ScheduleConfig(warmup_steps=5),
    ),
    "small": _SMALL,
    "base": RwkvTtsConfig(
        epochs=30,
        model=ModelConfig(width=768, depth=12),
        codec=CodecConfig("swiss-ai/wavtokenizer-large-unify-40token"),
        batch=BatchConfig(size=None, length=32_000.0),
        optim=OptimConfig(lr=6e-4, weight_decay=1e-3, betas=(0.9, 0.99), eps=1e-18),
        schedule=ScheduleConfig(name="cosine", warmup_steps=100, min_lr_ratio=0.1),
    ),
    "published-128": _PUBLISHED,
    "published-320": replace(_PUBLISHED, model=replace(_PUBLISHED.model, width=320)),
}
