"""The settings that the three recipes share."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, TypeVar

from msgspec import Meta

from trainloom.engine.config.schema import (
    BatchConfig,
    Config,
    OptimConfig,
    ScheduleConfig,
    ValidationConfig,
    setting,
)

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
XLM_R = "FacebookAI/xlm-roberta-base"
Pooling = Literal["mean", "cls", "max"]


@dataclass(frozen=True)
class EncoderConfig:
    max_tokens: Annotated[int, Meta(ge=8, le=2**20)] | None = setting(
        None, "Tokens read at a time. If none: the --init model's, up to 512."
    )
    pooling: Pooling | None = setting(
        None, "How tokens make one vector. If none: the --init model's, or else mean."
    )
    trim: bool = setting(False, "Drop the vocabulary that the training data does not use.")


@dataclass(frozen=True)
class FilesConfig:
    encoding: str | None = setting(None, "The encoding, if not Unicode, such as cp1256.")


@dataclass(frozen=True)
class JobConfig(Config):
    model_sections: ClassVar[tuple[str, ...]] = ("encoder",)

    encoder: EncoderConfig = EncoderConfig()
    corpus: FilesConfig = FilesConfig()


J = TypeVar("J", bound=JobConfig)


def presets(blank: J, init: str, budget: str, batch_size: int, lr: float) -> dict[str, J]:
    """`lr` is for a width of 768."""
    small = replace(
        blank,
        init=init,
        budget=budget,
        batch=BatchConfig(size=batch_size),
        optim=OptimConfig(lr=lr, weight_decay=0.01, betas=(0.9, 0.98), eps=1e-6),
        schedule=ScheduleConfig(name="linear", warmup_steps=None, warmup_ratio=0.1),
        validation=ValidationConfig(share=0.1, max_examples=300),
    )
    return {
        "tiny": replace(
            small,
            init=None,
            budget=None,
            steps=20,
            batch=BatchConfig(size=16),
            optim=OptimConfig(lr=2e-4),
            schedule=ScheduleConfig(warmup_steps=5),
        ),
        "small": small,
        "base": replace(
            small,
            init=XLM_R,
            budget=None,
            epochs=5,
            batch=BatchConfig(size=2 * batch_size),
            optim=replace(small.optim, lr=lr / 2),
            validation=replace(small.validation, max_examples=2000, batch_size=64),
        ),
    }
