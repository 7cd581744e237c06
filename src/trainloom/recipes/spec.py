"""Everything that makes up a recipe, as one typed value. Importing it does not import PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from trainloom.engine.config.schema import DEFAULT_PRESET, Config
from trainloom.engine.reporter import Findings, Reporter

if TYPE_CHECKING:
    from trainloom.engine.data.examples import Split
    from trainloom.engine.data.prepare import Reader
    from trainloom.engine.recipe import Recipe
    from trainloom.engine.runs.saved_model import Importer
    from trainloom.tasks.encoder import Encoder
    from trainloom.tasks.policy import Policy
    from trainloom.tasks.predictor import Predictor
    from trainloom.tasks.synthesizer import Synthesizer
    from trainloom.tasks.transcriber import Transcriber

T = TypeVar("T")
C = TypeVar("C", bound=Config)
R = TypeVar("R", bound="Recipe[Any]")

TaskName = Literal["transcribe", "speak", "fill", "act", "classify", "tag", "embed"]
PREDICTING: tuple[TaskName, ...] = ("classify", "tag", "embed")  # the tasks of `predict`
Check = Callable[[C, Reporter], Findings]
# Gets a function from a split to a model's records, and adds to what `check` found.
ModelCheck = Callable[[C, Callable[["Split"], Sequence[Any]], Findings], None]
Exporter = Callable[[R, Any, Path], Path]  # from the recipe, its model and --out, to what it wrote
# Gets a folder, a time budget, and a function that prints and runs a command.
Demo = Callable[[Path, str, Callable[..., None], Reporter], None]


@dataclass(frozen=True)
class Lazy(Generic[T]):
    """A part of a spec whose module is imported when it is first needed."""

    load: Callable[[], T]


def force(part: Lazy[T] | T) -> T:
    return part.load() if isinstance(part, Lazy) else part


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


def lazy_modules(package: str, names: str) -> list[Any]:
    """Stand-ins for the modules that a spec imports only for the type checker."""
    return [_LazyModule(f"{package}.{name}") for name in names.split()]


@dataclass(frozen=True, kw_only=True)
class RecipeSpec(Generic[C, R]):
    presets: Lazy[Mapping[str, C]] | Mapping[str, C]  # "small" is the default
    recipe: Lazy[type[R]] | type[R]
    description: str = ""  # for `trainloom --help`
    # A base class of the recipe that reads its data without PyTorch, so `prepare` starts quickly.
    reader: Lazy[type[Reader[C]]] | type[Reader[C]] | None = None
    check: Lazy[Check[C]] | Check[C] | None = None  # without it, `check` names what is skipped
    model_check: Lazy[ModelCheck[C]] | ModelCheck[C] | None = None  # for `check --model`

    transcriber: Lazy[type[Transcriber[R, Any]]] | type[Transcriber[R, Any]] | None = None
    synthesizer: Lazy[type[Synthesizer[R, Any]]] | type[Synthesizer[R, Any]] | None = None
    encoder: Lazy[type[Encoder[R, Any]]] | type[Encoder[R, Any]] | None = None
    policy: Lazy[type[Policy[R, Any]]] | type[Policy[R, Any]] | None = None
    classifier: Lazy[type[Predictor[R, Any]]] | type[Predictor[R, Any]] | None = None
    tagger: Lazy[type[Predictor[R, Any]]] | type[Predictor[R, Any]] | None = None
    embedder: Lazy[type[Predictor[R, Any]]] | type[Predictor[R, Any]] | None = None

    importers: Sequence[Lazy[Importer[C]] | Importer[C]] = ()
    exporters: Mapping[str, Lazy[Exporter[R]] | Exporter[R]] = field(default_factory=dict)
    demo: Lazy[Demo] | Demo | None = None
    demo_budget: str = "60s"
    # For each command that uses a model, the settings or whole sections that it takes as flags.
    command_settings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # For `train --help`: what follows the recipe's name in a typical command, and the recipe's own
    # settings that people change most.
    example: str = "DATA --out runs/mine --budget 10m"
    common_settings: Sequence[str] = ()
    # Larger models for a GPU, smallest first: the least sum of `Examples.lengths`, and settings.
    gpu_models: Sequence[tuple[float, Mapping[str, Any]]] = ()

    @property
    def tasks(self) -> list[TaskName]:
        declared: dict[TaskName, object] = {
            "transcribe": self.transcriber,
            "speak": self.synthesizer,
            "fill": self.encoder,
            "act": self.policy,
            "classify": self.classifier,
            "tag": self.tagger,
            "embed": self.embedder,
        }
        return [name for name, task in declared.items() if task]

    def loaded_presets(self) -> Mapping[str, C]:
        return force(self.presets)

    def default_preset(self) -> C:
        return self.loaded_presets()[DEFAULT_PRESET]

    def recipe_class(self) -> type[R]:
        return force(self.recipe)

    def reader_class(self) -> type[Reader[C]]:
        return force(self.reader) if self.reader else self.recipe_class()

    def loaded_importers(self) -> list[Importer[C]]:
        return [force(importer) for importer in self.importers]


AnySpec = RecipeSpec[Any, Any]
