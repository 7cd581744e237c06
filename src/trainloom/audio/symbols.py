"""The TTS front end: from text to characters or phonemes."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from trainloom.audio import espeak
from trainloom.engine.config.schema import setting
from trainloom.text.normalize import NORMALIZER
from trainloom.text.spoken import PAUSES, normalize_for_tts


@dataclass(frozen=True)
class TextConfig:
    lowercase: bool = setting(True, "Fold text to lower case.")
    phonemes: str | None = setting(None, "An espeak-ng language, such as ru. If none: characters.")
    normalizer: Annotated[int, Meta(ge=1, le=NORMALIZER)] = setting(
        NORMALIZER, "Version of the text normaliser. 2 unifies more forms of apostrophe.", legacy=1
    )


def symbols_of(text: str, config: TextConfig) -> str:
    """Characters or phonemes, with the punctuation between them."""
    if not config.phonemes:
        return normalize_for_tts(text, config.lowercase, config.normalizer)
    parts = PAUSES.split(normalize_for_tts(text, lowercase=False, version=config.normalizer))
    parts[::2] = [f" {espeak.phonemes(words, config.phonemes)}" for words in parts[::2]]
    return " ".join("".join(parts).split())
