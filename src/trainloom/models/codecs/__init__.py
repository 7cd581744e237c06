"""Codecs, which turn sound into one stream of tokens and back."""

from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
from msgspec import Meta

from trainloom.audio.store import Encoder
from trainloom.engine.config.schema import setting

FITTED, ASSET, USUAL_SIZE = "fitted", "codec.safetensors", 1024


@dataclass(frozen=True)
class CodecConfig:
    name: str = setting(
        FITTED, "fitted, or a WavTokenizer, X-Codec2 or FocalCodec: Hub name or folder.", free=True
    )
    size: Annotated[int, Meta(ge=2, le=2**20)] | None = setting(
        None, "Tokens in the codebook. If none: the codec's own, or 1,024 to fit."
    )
    frames: Annotated[int, Meta(ge=1, le=8)] = setting(3, "16 ms frames in a fitted codec's token.")


class Codec(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def rate(self) -> int:
        """Of the sound that it writes."""

    @property
    def encoder(self) -> Encoder:
        """The costly part of encoding, whose result the cache holds."""

    def tokens(self, encoded: np.ndarray) -> np.ndarray: ...

    def decode(self, tokens: np.ndarray) -> np.ndarray: ...
