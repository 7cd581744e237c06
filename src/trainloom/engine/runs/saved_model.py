"""Trained models on disk: a `model/` folder, or the run or checkpoint that stands for one."""

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from torch import Tensor

from trainloom.engine.config.settings import C
from trainloom.engine.data.assets import Assets, StoredAssets
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs import checkpoint, model_card
from trainloom.engine.runs.hub_models import CONFIG, WEIGHTS, download_model
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError
from trainloom.storage import files, hub, tensors


class _Settings(TypedDict):
    recipe: str
    preset: str


class _Record(TypedDict):
    step: int | None
    settings: _Settings
    assets: list[str]
    kept_step: NotRequired[int]  # of the weights, if that is not the run's last
    round: NotRequired[int]
    score: NotRequired[float | None]  # the recipe's `metric` on validation


@dataclass(frozen=True)
class SavedModel:
    settings: dict[str, Any]  # `recipe`, `preset` and the recipe's model sections
    assets: Assets
    weights: Callable[[], dict[str, Tensor]]
    unfit: str = ""  # why it can only be trained from, as in "has no output layer"

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "SavedModel":
        """A run, its `model/` or a checkpoint, here or on the Hub. It needs no recipe's code."""
        return open_named(os.fspath(path), Reporter())

    def of_recipe(self, recipe: str) -> "SavedModel":
        """A copy with `recipe` and `preset` filled in, which an importer may leave out."""
        filled = {"preset": "small", **self.settings, "recipe": recipe, "imported": True}
        return dataclasses.replace(self, settings=filled)


# Converts another toolkit's model, given its path or name. Returns None if it is not that format.
Importer = Callable[[str, C], SavedModel | None]


def checked_assets(assets: Assets) -> Assets:
    for name, content in assets.items():
        if name in (CONFIG, WEIGHTS) or Path(name).name != name or not isinstance(content, bytes):
            raise TrainloomError(
                f"The recipe's `fit` cannot give this {name}. An asset is bytes, under a plain "
                f"file name other than {CONFIG} and {WEIGHTS}."
            )
    return assets


def write_model(
    folder: Path,
    recipe: Recipe[Any],
    weights: dict[str, Tensor],
    facts: Mapping[str, str] | None = None,
    metrics: Mapping[str, float] | None = None,
    more_assets: Assets | None = None,
    kept_step: int | None = None,
) -> None:
    """Write a model folder atomically. `facts` and `metrics` go into its model card."""
    config, metrics = recipe.config, metrics or {}
    values = dataclasses.asdict(config)
    chosen = {name: values[name] for name in ("recipe", "preset", *config.model_sections)}
    assets = {name: x for name, x in recipe.assets.items() if name not in recipe.training_assets}
    assets |= more_assets or {}
    record = {"step": config.steps, "settings": chosen, "assets": list(assets)}
    record |= {"round": config.round, "score": metrics.get(recipe.metric)}
    record |= {} if kept_step in (None, config.steps) else {"kept_step": kept_step}
    with _replacing(folder) as draft:
        text = model_card.model_card(recipe, facts or {}, metrics).encode(errors="replace")
        files.write_files(draft, {model_card.NAME: text, **assets})
        files.write_record(draft / CONFIG, record)
        tensors.save(weights, draft / WEIGHTS)


def copy_model(source: Path, folder: Path) -> None:
    with _replacing(folder) as draft:
        shutil.copytree(source, draft)


@contextlib.contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    with files.atomically(folder) as draft:
        yield draft
        for path in folder.glob("*"):  # what users have put into the model of a run that goes on
            if path.exists() and not (draft / path.name).exists():
                (shutil.copytree if path.is_dir() else files.link)(path, draft / path.name)


def model_record(folder: Path) -> dict[str, Any]:
    return files.read_record(folder / CONFIG, _Record)


def model_step(folder: Path) -> int | None:
    """The step at which a run's `model/` was written, or None if it has none."""
    complete = (folder / CONFIG).exists() and (folder / WEIGHTS).exists()
    return model_record(folder)["step"] if complete else None


def finished_record(run: Run, steps: int | None) -> dict[str, Any]:
    """That of a run's `model/`, or {} until the run has taken all its `steps`."""
    with contextlib.suppress(TrainloomError):
        if model_step(run.model) == steps:
            return model_record(run.model)
    return {}


def find_model(name: str) -> Path | None:
    """The folder of a path or Hub name, if it is a run, a checkpoint or a model of Trainloom's."""
    if (source := hub.model_files(name)).snapshot:
        return download_model(source)
    is_ours = (
        "run.json" in source or "state.json" in source or "settings" in source.read_json(CONFIG)
    )
    return Path(name) if is_ours else None


def open_named(name: str, reporter: Reporter) -> SavedModel:
    """`open_model`, for a path or a Hub name."""
    if (folder := find_model(name)) is None and hub.is_hub_name(name):
        raise TrainloomError(
            f"{name} is not a model of Trainloom's, or of a kind that it imports here. "
            "Give a repository that holds a run, or the files of its model/."
        )
    return open_model(folder or Path(name), reporter)


def open_model(path: Path, reporter: Reporter) -> SavedModel:
    if (path / CONFIG).is_file():
        return _from_folder(path)
    if (path / "state.json").is_file():
        return _from_checkpoint(checkpoint.Checkpoint.open(path), Run.around(path))
    run = Run(path)
    if not (stored := run.stored_settings()):
        problem = "is not a trained model" if path.exists() else "does not exist"
        raise TrainloomError(f"{path} {problem}. Give a run folder, its model/ or a checkpoint.")
    if model_step(run.model) == stored["steps"]:
        return _from_folder(run.model)
    if not (newest := checkpoint.newest_valid(run.checkpoints, reporter)):
        raise TrainloomError(f"{path} has no checkpoint yet. Let it train for longer.")
    reporter.warn(f"{path} is unfinished. Using step {newest.state['step']} of {stored['steps']}.")
    return _from_checkpoint(newest, run)


def _from_folder(folder: Path) -> SavedModel:
    record = model_record(folder)
    paths = [folder / Path(name).name for name in record["assets"]]
    for path in paths:
        if not path.is_file():
            raise TrainloomError(f"{path} is missing. Copy the model's whole folder.")
    assets = StoredAssets({path.name: path.read_bytes() for path in paths})
    return SavedModel(record["settings"], assets, lambda: tensors.load(folder / WEIGHTS))


def _from_checkpoint(source: checkpoint.Checkpoint, run: Run | None) -> SavedModel:
    if not (run and (stored := run.stored_settings())):
        raise TrainloomError(f"{source.folder} needs the run folder around it. Copy the whole run.")

    def weights() -> dict[str, Tensor]:
        state = source.tensors()
        return checkpoint.part_of(state, "model") | checkpoint.part_of(state, "average")

    return SavedModel(stored, run.stored_assets(), weights)
