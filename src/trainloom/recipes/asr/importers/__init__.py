"""Importers for other toolkits' recognisers. Files are read as data, and no code in them is run."""

from pathlib import Path

from trainloom.engine.runs.saved_model import SavedModel
from trainloom.models import pretrained
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.importers import nemo, pth, transformers


def import_model(name: str, config: AsrConfig) -> SavedModel | None:
    if (path := Path(name)).is_file():
        if path.suffix.lower() == ".nemo":
            return nemo.read(path)
        if path.suffix.lower() == ".pth":
            return pth.read(path, config.init_alphabet)
    folder = pretrained.locate(name, transformers.MODEL_TYPES, transformers.extra_files)
    return transformers.read(folder) if folder else None
