"""Settings for reading corpora and computing features."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from trainloom.engine.config import Positive, setting


@dataclass(frozen=True)
class CorpusConfig:
    max_seconds: Positive = setting(30.0, "Longer clips are named and left out of training.")
    text_column: str | None = setting(None, "The listing's column or key that holds the text.")
    encoding: str | None = setting(None, "The listing's encoding, if it is not Unicode.")


@dataclass(frozen=True)
class FeatureConfig:
    mels: Annotated[int, Meta(ge=16, le=128)] = setting(64, "Mel bins between 0 and 8 kHz.")
    log_guard: Positive = setting(2**-24, "Added to mel energies before the logarithm.")
    normalize: Literal["all_features", "per_feature"] = setting(
        "all_features", "Standardise each clip as a whole, or each of its mel bins."
    )
