"""Other toolkits' recognisers, read as data: no code from them is ever run."""

from pathlib import Path

from trainloom.engine import hub
from trainloom.engine.saved import SavedModel
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.foreign import nemo, pth, transformers


def import_model(name: str, config: AsrConfig) -> SavedModel | None:
    path = (
        hub.fetch(name, "model", transformers.files_needed) if hub.is_hub_name(name) else Path(name)
    )
    if path.is_file():
        if path.suffix.lower() == ".nemo":
            return nemo.read(path)
        if path.suffix.lower() == ".pth":
            return pth.read(path, config.init_alphabet)
    return transformers.read(path) if transformers.is_model(path) else None
