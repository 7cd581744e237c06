"""Audio codecs, which turn a waveform into a single stream of tokens and back."""

from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
from msgspec import Meta

from trainloom.audio.encoding import Encoder
from trainloom.engine.config.schema import setting

FITTED = "fitted"
ASSET = "codec.safetensors"
DEFAULT_SIZE = 1024


@dataclass(frozen=True)
class CodecConfig:
    name: str = setting(FITTED, "fitted, or a pretrained codec's Hub name or folder.", free=True)
    size: Annotated[int, Meta(ge=2, le=2**20)] | None = setting(
        None, "Tokens in all codebooks. If none: the pretrained codec's, or 1,024."
    )
    frames: Annotated[int, Meta(ge=1, le=8)] = setting(3, "16 ms frames in a fitted codec's token.")
    codebooks: Annotated[int, Meta(ge=1, le=32)] | None = setting(
        None, "Codebooks to use of Mimi or DAC. If none: 8."
    )


class Codec(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def rate(self) -> int:
        """The sample rate of the decoded audio."""

    @property
    def encoder(self) -> Encoder:
        """The expensive part of encoding, whose output is cached."""

    def tokens(self, encoded: np.ndarray) -> np.ndarray: ...

    def decode(self, tokens: np.ndarray) -> np.ndarray: ...
