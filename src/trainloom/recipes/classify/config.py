"""Settings and presets of the classify recipe."""

from dataclasses import dataclass

from trainloom.engine.config.schema import setting
from trainloom.recipes.shared.encoders.config import MINILM, FilesConfig, JobConfig, presets


@dataclass(frozen=True)
class LabelledConfig(FilesConfig):
    text_column: str | None = setting(None, "The column with the text, by name or number.")
    label_column: str | None = setting(None, "The column with the labels, by name or number.")
    label_separators: str | None = setting(
        None, "Characters between the labels in a cell. If none: detected among | ; and comma."
    )


@dataclass(frozen=True)
class ClassifyConfig(JobConfig):
    corpus: LabelledConfig = LabelledConfig()


PRESETS = presets(ClassifyConfig(), MINILM, "3m", batch_size=16, lr=4e-5)
