"""Settings for reading corpora and computing features."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from trainloom.engine.config.schema import NonNegative, Positive, Purpose, setting

NO_TEXT = "-"  # as the text column: transcripts are not needed
_READING_FIELDS = (
    "text_column",
    "encoding",
    "common_voice",
    "keep_apart",
    "dual",
    "tier",
    "time_unit",
    "noise_tags",
    "rejected",
)
READING_SETTINGS = tuple(f"corpus.{name}" for name in _READING_FIELDS)
SCORING_SETTINGS = (*READING_SETTINGS, "corpus.score_on", "corpus.cache_gb")


@dataclass(frozen=True)
class CorpusConfig:
    max_seconds: Positive = setting(30.0, "Longer clips are reported and skipped in training.")
    cache_gb: NonNegative | None = setting(
        None, "Disk for each corpus's prepared audio. The rest is decoded when needed.", free=True
    )
    text_column: str | None = setting(None, "The column that holds the text, by name or number.")
    encoding: str | None = setting(None, "The listing's encoding, if it is not Unicode.")
    score_on: Purpose | None = setting(
        None, "The split that eval scores. If none: test, else valid, else all."
    )
    common_voice: Literal["validated", "train"] = setting(
        "validated", "The Common Voice listing to train on."
    )
    keep_apart: tuple[Literal["speakers", "sentences"], ...] = setting(
        ("speakers", "sentences"), "What validated.tsv may not share with dev and test."
    )
    dual: Literal["pronunciation", "spelling"] = setting(
        "pronunciation", "The side to keep of KsponSpeech's (spelling)/(pronunciation)."
    )
    tier: tuple[str, ...] = setting(
        (), "Annotation tiers to read, by name, type or pattern, or - for none. If none: chosen."
    )
    time_unit: Literal["seconds", "milliseconds", "samples"] | None = setting(
        None, "The unit of times whose column's name gives none. If none: seconds."
    )
    noise_tags: Literal["remove", "keep"] = setting(
        "remove", "What to do with tags such as [noise] and <unk> in transcripts.", legacy="keep"
    )
    rejected: Literal["skip", "use"] = setting(
        "skip", "What to do with rows that the corpus itself marks as bad.", legacy="use"
    )


@dataclass(frozen=True)
class FeatureConfig:
    style: Literal["plain", "nemo", "waveform"] = setting(
        "plain", "Log-mels, log-mels with NeMo's framing, or the raw waveform."
    )
    mels: Annotated[int, Meta(ge=16, le=128)] = setting(64, "Mel bins between 0 and 8 kHz.")
    level: Annotated[float, Meta(ge=1e-4, le=1)] | None = setting(
        None, "Scale a clip to this RMS before its log-mels, unless normalize is no."
    )
    log_guard: Positive = setting(2**-24, "Added to mel energies before the logarithm.")
    normalize: Literal["all_features", "per_feature", "no"] = setting(
        "all_features", "Standardise each clip as a whole, or each of its mel bins."
    )
