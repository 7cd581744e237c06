"""Settings and presets of the whisper recipe."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from trainloom.audio.config import CorpusConfig
from trainloom.engine.config.schema import (
    MAX_VOCABULARY,
    BatchConfig,
    Config,
    Depth,
    Fraction,
    OptimConfig,
    ScheduleConfig,
    ValidationConfig,
    Width,
    setting,
)
from trainloom.errors import TrainloomError

WINDOW_SECONDS, MAX_TOKENS = 30, 448
Tune = Literal["all", "lora", "decoder"]


@dataclass(frozen=True)
class ModelConfig:
    """--init reads these from the pretrained model."""

    width: Width = setting(768, "Channels.")
    heads: Depth = setting(12, "Attention heads.")
    encoder_layers: Depth = setting(12, "Layers of the encoder.")
    decoder_layers: Depth = setting(12, "Layers of the decoder.")
    mels: Annotated[int, Meta(ge=1, le=128)] = setting(80, "Mel bins.")
    vocabulary: Annotated[int, Meta(ge=1768, le=MAX_VOCABULARY)] = setting(51_865, "Tokens.")


@dataclass(frozen=True)
class WindowConfig:
    short_probability: Fraction = setting(0.12, "Share of windows with only one clip, or a few.")
    silence_probability: Fraction = setting(0.03, "Share of windows without speech.")
    timestamps_probability: Fraction = setting(0.5, "Share of windows with time tokens.")
    previous_probability: Fraction = setting(0.3, "Share of windows with previous text.")
    noise_probability: Fraction = setting(0.3, "Share of windows with hiss or hum under them.")
    stretch: Annotated[float, Meta(ge=0, le=0.5)] = setting(0.08, "Largest change of speed.")


@dataclass(frozen=True)
class WhisperConfig(Config):
    model_sections: ClassVar[tuple[str, ...]] = ("model",)

    language: str | None = setting(None, "The language's code, such as mn. If none: detected.")
    tune: Tune | None = setting(None, "What trains. If none: the first that fits in memory.")
    lora_rank: Annotated[int, Meta(ge=1, le=1024)] = setting(32, "Rank of LoRA's matrices.")
    lr_factor: Annotated[float, Meta(gt=0, le=1)] | None = setting(
        None, "On the encoder's rate, and squared on the decoder's. If none: by the first loss."
    )
    hold_out_speakers: bool = setting(
        True, "Validate on whole speakers, if there are eight or more."
    )
    model: ModelConfig = ModelConfig()
    windows: WindowConfig = WindowConfig()
    corpus: CorpusConfig = CorpusConfig()

    def check(self) -> None:
        super().check()
        if self.model.width % self.model.heads or self.model.width % 2 or self.model.width < 4:
            raise TrainloomError("--model.width must be even, over 2, and divisible by the heads.")
        if self.corpus.max_seconds > WINDOW_SECONDS:
            raise TrainloomError("Whisper hears 30 seconds at a time. Lower --corpus.max-seconds.")


def _published(name: str, lr: float, windows: int, *sizes: int) -> WhisperConfig:
    return WhisperConfig(
        init=f"openai/whisper-{name}",
        budget="30m",
        model=ModelConfig(*sizes),
        batch=BatchConfig(size=windows),
        optim=OptimConfig(lr=lr, weight_decay=0.01, betas=(0.9, 0.98), eps=1e-6),
        schedule=ScheduleConfig(name="linear", warmup_steps=None, warmup_ratio=0.08),
        validation=ValidationConfig(max_examples=16 * windows, batch_size=32 // windows),
    )


PUBLISHED = {
    "whisper-tiny": _published("tiny", 2e-4, 2, 384, 6, 4, 4),
    "whisper-base": _published("base", 1.2e-4, 2, 512, 8, 6, 6),
    "small": _published("small", 5e-5, 2),
    "whisper-medium": _published("medium", 2e-5, 8, 1024, 16, 24, 24),
    "whisper-large": _published("large-v3", 1e-5, 8, 1280, 20, 32, 32, 128, 51_866),
    "whisper-turbo": _published("large-v3-turbo", 1e-5, 8, 1280, 20, 32, 4, 128, 51_866),
}
PRESETS = {
    "tiny": WhisperConfig(
        steps=20,
        model=ModelConfig(16, 1, 1, 1, vocabulary=1768),
        batch=BatchConfig(size=2),
        optim=OptimConfig(lr=1e-2),
        validation=ValidationConfig(max_examples=4),
    ),
    **PUBLISHED,
}
