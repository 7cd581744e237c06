"""What a model records beside its weights and its tokenizer."""

from typing import Annotated

import msgspec

from trainloom.engine.data.assets import Assets, Count, from_asset
from trainloom.recipes.whisper.config import Tune

DETAILS = "whisper.json"  # an asset


class Details(msgspec.Struct, frozen=True):
    language: str | None = None  # as the user named it
    token: str | None = None  # the code of the language token that it uses. If none: detected.
    tune: Tune = "all"
    lora_rank: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 1
    lr_factor: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    suppressed: tuple[Count, ...] = ()  # text tokens that are never written
    alignment_heads: tuple[tuple[Count, Count], ...] = ()  # for other runtimes' word times

    @classmethod
    def of(cls, assets: Assets) -> "Details":
        return from_asset(assets, DETAILS, cls)
