"""Loading a trained model of any recipe, to use, score or export it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from torch import nn

from trainloom.engine.config import settings
from trainloom.engine.hardware import Hardware, set_up
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import SavedModel, find_model, open_named
from trainloom.engine.start.resolve import saved_config
from trainloom.errors import TrainloomError, suggest
from trainloom.models.pretrained import UnsupportedModel
from trainloom.recipes.registry import BUILT_IN, get_spec, known_specs
from trainloom.recipes.spec import PREDICTING, AnySpec, Lazy, TaskName, force
from trainloom.storage import hub
from trainloom.storage.hub import pins
from trainloom.storage.outputs import Outputs
from trainloom.tasks.base import Task
from trainloom.tasks.encoder import Encoder
from trainloom.tasks.policy import Policy
from trainloom.tasks.predictor import Predictor
from trainloom.tasks.synthesizer import Synthesizer
from trainloom.tasks.transcriber import Transcriber

T = TypeVar("T", bound=Task[Any, Any])


class LoadedModel(NamedTuple):
    recipe: Recipe[Any]
    model: nn.Module  # on its device, and in evaluation mode
    hardware: Hardware

    @property
    def spec(self) -> AnySpec:
        return get_spec(self.recipe.config.recipe)

    def transcriber(self, reporter: Reporter) -> Transcriber[Any, Any]:
        return self._build("transcribe", self.spec.transcriber, reporter)

    def synthesizer(self, reporter: Reporter) -> Synthesizer[Any, Any]:
        return self._build("speak", self.spec.synthesizer, reporter)

    def encoder(self, reporter: Reporter) -> Encoder[Any, Any]:
        return self._build("fill", self.spec.encoder, reporter)

    def policy(self, reporter: Reporter) -> Policy[Any, Any]:
        return self._build("act", self.spec.policy, reporter)

    def predictor(self, reporter: Reporter) -> Predictor[Any, Any]:
        spec = self.spec
        if not (task := spec.classifier or spec.tagger or spec.embedder):
            raise TrainloomError(_cannot(self.recipe.config.recipe, PREDICTING))
        return force(task)(*self, reporter)

    def export(
        self, format_name: str, out: Path, outputs: Outputs, robot: str | None = None
    ) -> Path:
        recipe, exporters = self.recipe, self.spec.exporters
        if not exporters:
            raise TrainloomError(
                f"The {recipe.config.recipe} recipe has no exporters. "
                "Its model/ folder holds the weights as safetensors."
            )
        if format_name not in exporters:
            advice = suggest(format_name, exporters)
            raise TrainloomError(f"There is no format {format_name}. {advice}")
        if robot:
            recipe = self.policy(Reporter()).for_robot(robot).recipe
        with outputs.staged(out) as draft:
            written = Path(force(exporters[format_name])(recipe, self.model, draft) or draft)
        if written.is_relative_to(draft):
            return out / written.relative_to(draft)
        beside = written.is_relative_to(draft.parent)
        return out.parent / written.relative_to(draft.parent) if beside else written

    def _build(self, name: TaskName, task: Lazy[type[T]] | type[T] | None, reporter: Reporter) -> T:
        if task is None:
            raise TrainloomError(_cannot(self.recipe.config.recipe, [name]))
        return force(task)(*self, reporter)


def load_model(
    path: str,
    flags: Mapping[str, Any],
    reporter: Reporter,
    tasks: Sequence[TaskName] = (),
    recipe_name: str | None = None,
    ignore_unknown_flags: bool = False,
) -> LoadedModel:
    """Refuses a model that does none of the given `tasks`, or is not of `recipe_name`."""
    if hub.is_hub_name(path):  # it may have been uploaded again since this process last used it
        pins.release(hub.HubName.parse(path), "model")
    candidates = [recipe_name] if recipe_name else _recipes_for(tasks)
    saved = _import(path, candidates) or open_named(path, reporter)
    if saved.unfit:
        raise TrainloomError(f"{path} {saved.unfit}. Train from it first, with --init {path}.")
    name = saved.settings["recipe"]
    if recipe_name not in (None, name):
        raise TrainloomError(f"{path} is a model of the {name} recipe, not of {recipe_name}.")
    spec = get_spec(name)
    if tasks and not set(tasks) & set(spec.tasks):
        raise TrainloomError(f"{path}: {_cannot(name, tasks)}")
    config = saved_config(saved.settings, spec.loaded_presets())
    if "language" not in settings.describe(type(config)):  # `eval` takes it for judges too
        flags = {key: value for key, value in flags.items() if key != "language"}
    if ignore_unknown_flags:
        flags = {key: flags[key] for key in flags.keys() & settings.describe(type(config)).keys()}
    config = settings.override(config, flags).completed()
    hardware = set_up(config.hardware)
    recipe = spec.recipe_class()(config, saved.assets)
    recipe.warm_up(reporter)
    try:
        model = recipe.restored(saved.weights())
    except (RuntimeError, ValueError):
        raise TrainloomError(
            f"The weights in {path} do not fit its settings. Copy the whole folder again, unedited."
        ) from None
    return LoadedModel(recipe, model.to(hardware.device).eval(), hardware)


def _recipes_for(tasks: Sequence[TaskName]) -> list[str]:
    specs = known_specs()
    return [name for name, spec in specs.items() if not tasks or set(tasks) & set(spec.tasks)]


def _cannot(recipe: str, tasks: Sequence[TaskName]) -> str:
    advice = f"Give one of {' or '.join(_recipes_for(tasks))}"
    if recipe not in BUILT_IN:
        advice += ", or declare the task in the recipe's SPEC"
    return f"A model of the {recipe} recipe cannot {' or '.join(tasks)}. {advice}."


def _import(path: str, recipes: Sequence[str]) -> SavedModel | None:
    """Another toolkit's model, from the first of these recipes that can use it as it is."""
    if find_model(path):
        return None
    refusals, unfit = [], None
    for name in recipes:
        spec = get_spec(name)
        for importer in spec.loaded_importers():
            try:
                if saved := importer(path, spec.default_preset()):
                    if not saved.unfit:
                        return saved.of_recipe(name)
                    unfit = unfit or saved.of_recipe(name)
            except UnsupportedModel as error:
                refusals.append(f"{name}: {error}")
    if refusals and not unfit:
        raise TrainloomError("\n".join(refusals))
    return unfit
