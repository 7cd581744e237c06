"""Settings and presets of the embed recipe."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from trainloom.engine.config.schema import setting
from trainloom.recipes.shared.encoders.config import MINILM, FilesConfig, JobConfig, presets


@dataclass(frozen=True)
class PairsConfig(FilesConfig):
    columns: tuple[str, ...] = setting(
        (), "Those of the anchor, the positive and any hard negatives, by name or number."
    )


@dataclass(frozen=True)
class LossConfig:
    temperature: Annotated[float, Meta(ge=1e-3, le=10)] = setting(0.05, "Divides the cosines.")
    negatives: Annotated[int, Meta(ge=0, le=256)] = setting(
        4, "Hard negatives of a pair in one step, drawn from those that it has."
    )


@dataclass(frozen=True)
class EmbedConfig(JobConfig):
    corpus: PairsConfig = PairsConfig()
    loss: LossConfig = LossConfig()


PRESETS = presets(EmbedConfig(), MINILM, "10m", batch_size=32, lr=5e-5)
