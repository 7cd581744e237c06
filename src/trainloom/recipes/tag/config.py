"""Settings and presets of the tag recipe."""

from dataclasses import dataclass

from trainloom.engine.config.schema import setting
from trainloom.recipes.shared.encoders.config import XLM_R, FilesConfig, JobConfig, presets


@dataclass(frozen=True)
class TaggedConfig(FilesConfig):
    tag_column: str | None = setting(
        None, "The tags' field, or CoNLL column from 1. If none: upos, or entities, or the last."
    )


@dataclass(frozen=True)
class TagConfig(JobConfig):
    corpus: TaggedConfig = TaggedConfig()


PRESETS = presets(TagConfig(), XLM_R, "8m", batch_size=16, lr=8e-5)
