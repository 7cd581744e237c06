"""Downloading a Trainloom model from the Hub, where it lies as a `model/` or as a whole run."""

import posixpath
import re
from pathlib import Path

from trainloom.storage.hub import ModelFiles

CONFIG, WEIGHTS = "config.json", "model.safetensors"  # of a `model/` folder
_RUN_RECORD = "run.json"


def download_model(source: ModelFiles) -> Path | None:
    """Only what inference needs is fetched. None if the model is another toolkit's."""
    assert source.snapshot
    if "settings" in source.read_json(CONFIG):
        return _model_folder(source, "")
    if "state.json" in source:
        run_folder = posixpath.dirname(posixpath.dirname(source.snapshot.folder))
        run = ModelFiles(source.name, source.snapshot.at(run_folder))
        if _RUN_RECORD in run:
            run.fetch(_run_files(run))
            return source.fetch(source.snapshot.files)
    settings, model = (
        source.read_json(_RUN_RECORD).get("settings"),
        source.read_json(f"model/{CONFIG}"),
    )
    matches = (
        re.fullmatch(r"(checkpoints/step-\d+/)state\.json", f) for f in source.snapshot.files
    )
    newest = max((match[1] for match in matches if match), default=None)
    if isinstance(settings, dict) and newest and model.get("step") != settings.get("steps"):
        checkpoint = [file for file in source.snapshot.files if file.startswith(newest)]
        return source.fetch([*_run_files(source), *checkpoint])
    if "settings" in model:
        return _model_folder(source, "model")
    return source.fetch([_RUN_RECORD]) if isinstance(settings, dict) else None


def _model_folder(source: ModelFiles, folder: str) -> Path:
    assets = source.read_json(posixpath.join(folder, CONFIG)).get("assets")
    names = [CONFIG, WEIGHTS, *map(str, assets if isinstance(assets, list) else [])]
    return source.fetch(posixpath.join(folder, name) for name in names) / folder


def _run_files(run: ModelFiles) -> list[str]:
    assert run.snapshot
    return [_RUN_RECORD, *(file for file in run.snapshot.files if file.startswith("assets/"))]
