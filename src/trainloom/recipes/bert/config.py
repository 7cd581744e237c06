"""Settings and presets of the bert recipe."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, Self

from msgspec import Meta

from trainloom.engine.config.schema import (
    MAX_VOCABULARY,
    BatchConfig,
    BelowOne,
    Config,
    Depth,
    Fraction,
    OptimConfig,
    Positive,
    PositiveInt,
    ScheduleConfig,
    ValidationConfig,
    Width,
    setting,
)
from trainloom.errors import TrainloomError
from trainloom.storage import hub
from trainloom.text.documents import DocumentsConfig
from trainloom.text.sentences import require_language_code
from trainloom.text.tokenizer import TRAINABLE_TOKENIZERS, TokenizerConfig

# A batch's targets are padded to a multiple of this, and its padding sequences are no longer.
PAD_MULTIPLE = 32


@dataclass(frozen=True)
class ModelConfig:
    architecture: Literal["modern", "classic", "pico", "transformers"] = setting(
        "modern", "ModernBERT, BERT, PicoBERT, or whatever the --init model is."
    )
    width: Width = setting(128, "Hidden size.")
    depth: Depth = setting(4, "Number of blocks.")
    heads: Depth = setting(4, "Attention heads.")
    inner: Width = setting(256, "Feed-forward size, after any gate.")
    positions: Annotated[int, Meta(ge=PAD_MULTIPLE, le=2**20)] = setting(
        512, "Maximum sequence length."
    )
    dropout: BelowOne = setting(0.0, "Dropout on embeddings, attention and residual branches.")
    reach: Width = setting(64, "For modern: tokens that local attention sees on each side.")
    global_every: PositiveInt = setting(
        3, "For modern: global attention in every Nth block, starting with the first."
    )
    theta: tuple[Positive, Positive] = setting(
        (160_000.0, 10_000.0), "For modern: the rotary base of global and of local attention."
    )


@dataclass(frozen=True)
class ObjectiveConfig:
    length: Annotated[int, Meta(ge=8)] = setting(128, "Maximum tokens per example.")
    next_sentence: bool = setting(True, "Train on pairs, with next-sentence prediction.")
    pair_weight: Positive = setting(1.0, "Weight of the next-sentence loss.")
    mask_rate: Annotated[float, Meta(gt=0, lt=1)] = setting(0.15, "Share of tokens to predict.")
    hidden: Fraction = setting(0.8, "Share of those that become [MASK].")
    replaced: Fraction = setting(0.1, "Share of those that become a random token. The rest stay.")
    whole_words: bool = setting(False, "Whole-word masking.")

    @property
    def max_text_tokens(self) -> int:
        """The tokens left for text, beside a pair's three special tokens."""
        return self.length - 3


@dataclass(frozen=True)
class BertConfig(Config):
    model_sections: ClassVar[tuple[str, ...]] = ("model", "text", "objective")

    model: ModelConfig = ModelConfig()
    text: TokenizerConfig = TokenizerConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    corpus: DocumentsConfig = DocumentsConfig()

    def completed(self) -> Self:
        tokenizer = hub.absolute_if_path(self.text.tokenizer, *TRAINABLE_TOKENIZERS)
        return replace(self, text=replace(self.text, tokenizer=tokenizer))

    def check(self) -> None:
        super().check()
        model, objective = self.model, self.objective
        if self.text.size > MAX_VOCABULARY:
            raise TrainloomError(f"--text.size is over {MAX_VOCABULARY:,}. Lower it.")
        if model.architecture == "transformers":
            if objective.next_sentence:
                raise TrainloomError(
                    "This model has no head for pairs. Give --objective.next-sentence false."
                )
        elif model.width % (2 * model.heads):
            raise TrainloomError("--model.width must be a multiple of twice --model.heads.")
        if objective.length > model.positions:
            raise TrainloomError(
                f"--objective.length is above the model's {model.positions} positions. Lower it."
            )
        if objective.hidden + objective.replaced > 1 + 1e-9:
            raise TrainloomError("--objective.hidden and --objective.replaced add up to over 1.")
        if self.text.splitter > 1:  # runs of version 1 may hold any name
            require_language_code(self.text.language, "--text.language")
        if self.text.trim and self.text.tokenizer in TRAINABLE_TOKENIZERS and not self.init:
            raise TrainloomError("--text.trim is for the tokenizer of --init, or a named one.")
        if self.text.fold and self.text.tokenizer not in TRAINABLE_TOKENIZERS:
            raise TrainloomError(
                f"{self.text.tokenizer} has its own normaliser. "
                "Leave out --text.fold, or train a new one with --text.tokenizer wordpiece."
            )


_VALIDATION = ValidationConfig(share=0.02, max_examples=1000, batch_size=32)
_SMALL = BertConfig(
    budget="10m",
    model=ModelConfig(reach=8, theta=(10_000.0, 100.0)),
    objective=ObjectiveConfig(pair_weight=0.2, mask_rate=0.3),
    batch=BatchConfig(size=24),
    optim=OptimConfig(name="muon", lr=1e-2, weight_decay=0.1, betas=(0.9, 0.98)),
    schedule=ScheduleConfig(
        name="warmup-stable-cosine", warmup_steps=20, stable_steps=None, stable_ratio=0.3
    ),
    validation=_VALIDATION,
)
_CLASSIC = BertConfig(
    epochs=40,
    text=TokenizerConfig(size=30_522),
    batch=BatchConfig(size=256),
    optim=OptimConfig(lr=1e-4, weight_decay=0.01, eps=1e-6),
    schedule=ScheduleConfig(name="linear", warmup_steps=None, warmup_ratio=0.01),
    validation=_VALIDATION,
)


def _classic(depth: int, width: int, lr: float) -> BertConfig:
    model = ModelConfig("classic", width, depth, width // 64, 4 * width, dropout=0.1)
    return replace(_CLASSIC, model=model, optim=replace(_CLASSIC.optim, lr=lr))


PRESETS: dict[str, BertConfig] = {
    "tiny": replace(
        _SMALL,
        budget=None,
        steps=20,
        model=ModelConfig(width=64, depth=2, heads=2, inner=64, reach=4),
        text=TokenizerConfig(size=300),
        objective=ObjectiveConfig(length=32),
        batch=BatchConfig(size=16),
        schedule=ScheduleConfig(warmup_steps=5),
        validation=replace(_VALIDATION, share=0.1),
    ),
    "small": _SMALL,
    "base": BertConfig(
        epochs=10,
        model=ModelConfig(width=768, depth=22, heads=12, inner=1152),
        text=TokenizerConfig(size=32_768),
        objective=ObjectiveConfig(length=512, next_sentence=False, mask_rate=0.3),
        batch=BatchConfig(size=512),
        optim=OptimConfig(lr=8e-4, weight_decay=0.01, betas=(0.9, 0.98), eps=1e-6),
        schedule=ScheduleConfig(
            name="warmup-stable-cosine",
            warmup_steps=None,
            warmup_ratio=0.06,
            stable_steps=None,
            stable_ratio=0.7,
        ),
        validation=_VALIDATION,
    ),
    "bert-tiny": _classic(2, 128, 1e-3),
    "bert-mini": _classic(4, 256, 5e-4),
    "bert-small": _classic(4, 512, 3e-4),
    "bert-medium": _classic(8, 512, 2e-4),
    "bert-base": replace(
        _classic(12, 768, 1e-4), epochs=None, steps=1_000_000, objective=ObjectiveConfig(length=512)
    ),
    "picobert": BertConfig(
        steps=3500,
        model=ModelConfig("pico", 768, 12, 12, 768, dropout=0.15),
        text=TokenizerConfig(size=100_000),
        objective=ObjectiveConfig(length=512),
        batch=BatchConfig(size=128),
        optim=OptimConfig(lr=4e-5, weight_decay=0.01),
        validation=_VALIDATION,
    ),
    # The settings for continuing to train a model imported from transformers.
    "continue": replace(
        _classic(12, 768, 5e-5),
        epochs=3,
        batch=BatchConfig(size=32),
        schedule=ScheduleConfig(name="linear", warmup_steps=None, warmup_ratio=0.06),
    ),
}
