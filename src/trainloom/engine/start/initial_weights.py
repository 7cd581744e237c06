"""`--init`: loading another model's weights into a new one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from trainloom.engine.config.schema import Config
from trainloom.engine.optim.module_paths import longest_prefix, require_paths
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import Importer, SavedModel, find_model, open_named
from trainloom.engine.start.changes import model_differences
from trainloom.errors import TrainloomError, abridge

Weights = Mapping[str, Tensor]
WHOLE_MODEL = "."  # as a module path in --init-modules


def open_initial(
    importers: Sequence[Importer[Any]], config: Config, reporter: Reporter
) -> SavedModel:
    """The --init model: another toolkit's, or one of any Trainloom recipe."""
    assert config.init
    if not find_model(config.init):
        for importer in importers:
            if imported := importer(config.init, config):
                return imported.of_recipe(config.recipe)
    return open_named(config.init, reporter)


def initial_of_same_recipe(importers: Sequence[Importer[Any]], config: Config) -> SavedModel | None:
    """For a recipe's `fit`, which can reuse only assets that it wrote itself."""
    saved = open_initial(importers, config, Reporter()) if config.init else None
    return saved if saved and saved.settings["recipe"] == config.recipe else None


def require_usable(saved: SavedModel, recipe: type[Recipe[Any]], config: Config) -> None:
    source_recipe = saved.settings["recipe"]
    takes_part = config.init_modules or recipe.encoder_module
    if source_recipe not in (config.recipe, *recipe.adapts_recipes) and not takes_part:
        raise TrainloomError(
            f"{config.init} belongs to the {source_recipe} recipe, not to {config.recipe}. "
            "To take a part that both models have, name it with --init-modules."
        )


def load_initial(
    model: nn.Module, recipe: Recipe[Any], saved: SavedModel, reporter: Reporter
) -> None:
    """The whole model of the same recipe, or the encoder of another's, or --init-modules."""
    config, fresh = recipe.config, model.state_dict()
    require_usable(saved, type(recipe), config)
    same_recipe = saved.settings["recipe"] == config.recipe
    adapts = same_recipe or saved.settings["recipe"] in recipe.adapts_recipes
    modules = config.init_modules or (() if adapts else (str(recipe.encoder_module),))
    pairs = (module.partition("=") for module in modules)
    sources = {recipe.current_name(path.strip()): source.strip() for path, _, source in pairs}
    if adapts:
        for line in model_differences(saved.settings, config) if same_recipe else ():
            reporter.warn(f"Unlike in the --init model: {line}")
        stored = {recipe.current_name(name): tensor for name, tensor in saved.weights().items()}
        weights = recipe.adapt(stored, saved.assets, fresh)
        if stored and not weights:  # the recipe's `fit` has made assets of them all
            return
        renamed = {path: recipe.current_name(source) for path, source in sources.items() if source}
    else:
        _warn_of_other_assets(recipe, saved, reporter)
        weights, renamed = saved.weights(), sources
    taken: dict[str, Tensor] = {}
    for path, source in renamed.items():
        source = _find_module(path, source, fresh, weights, config)
        reporter.note(f"Taking {path} from {_describe(source)} of {config.init}.")
        taken |= {_join(path, name): tensor for name, tensor in _under(source, weights).items()}
    paths = [] if WHOLE_MODEL in sources else list(sources)
    load_matching(model, weights | taken if adapts else taken, paths, reporter)


def _warn_of_other_assets(recipe: Recipe[Any], saved: SavedModel, reporter: Reporter) -> None:
    for name in sorted(recipe.assets.keys() & saved.assets.keys()):
        if recipe.assets[name] != saved.assets[name]:
            reporter.warn(
                f"The --init model has another {name}, so any embeddings that it indexes will not "
                "match. If the encoder has those, make the recipe's `fit` reuse that asset."
            )


def _find_module(path: str, source: str, fresh: Weights, weights: Weights, config: Config) -> str:
    """The path in `weights` of the module whose tensors have the names and shapes of `path`."""
    shapes = {name: tensor.shape for name, tensor in _under(path, fresh).items()}
    if not shapes and not config.init_modules:
        raise TrainloomError(
            f"{config.init} is of another recipe, and this model has no module {path} to load "
            "from it. Name the module with --init-modules, or with the recipe's `encoder_module`."
        )
    if path != WHOLE_MODEL:
        require_paths([path], fresh, "--init-modules")

    def misfits(candidate: str) -> list[str]:
        offered = {name: tensor.shape for name, tensor in _under(candidate, weights).items()}
        return [name for name, shape in shapes.items() if offered.get(name) != shape]

    first = next(iter(shapes))
    prefixes = [name.removesuffix(first) for name in weights if f".{name}".endswith(f".{first}")]
    candidates = [source] if source else [prefix[:-1] or WHOLE_MODEL for prefix in prefixes]
    candidates = candidates or [path]
    matches = [candidate for candidate in candidates if not misfits(candidate)]
    if path in matches or len(matches) == 1:
        return path if path in matches else matches[0]
    if matches:
        raise TrainloomError(
            f"Several modules of {config.init} fit {path}: {abridge(matches)}. "
            f"Choose one, as in --init-modules {path}={matches[0]}."
        )
    closest = min(candidates, key=lambda candidate: len(misfits(candidate)))
    names = abridge((_join(closest, name) for name in misfits(closest)), 3)
    raise TrainloomError(
        f"No module of {config.init} fits {path}: it lacks {names}, or has another shape there. "
        "Give this model the same architecture and sizes, or name less with --init-modules."
    )


def _under(path: str, weights: Weights) -> dict[str, Tensor]:
    """The tensors of a module, named from that module. A tensor's own path gives the name ""."""
    if path == WHOLE_MODEL:
        return dict(weights)
    inside = (name for name in weights if longest_prefix(name, [path]))
    return {name[len(path) + 1 :]: weights[name] for name in inside}


def _join(path: str, name: str) -> str:
    return name if path == WHOLE_MODEL else f"{path}.{name}".rstrip(".")


def _describe(path: str) -> str:
    return "the whole model" if path == WHOLE_MODEL else path


def load_matching(
    model: nn.Module, weights: Weights, paths: Sequence[str], reporter: Reporter
) -> None:
    """Load the tensors that fit, from `paths` or from everywhere, and report the rest."""
    fresh = model.state_dict()
    require_paths(paths, fresh.keys() & weights.keys(), "--init-modules")
    wanted = [name for name in fresh if not paths or longest_prefix(name, paths)]
    fitting = {
        name: weights[name]
        for name in wanted
        if name in weights and weights[name].shape == fresh[name].shape
    }
    if not fitting:
        raise TrainloomError(
            "No tensor of the --init model fits this one. "
            "Leave out --preset and the model's settings to adopt its architecture."
        )
    model.load_state_dict(fitting, strict=False)
    reporter.note(f"Loaded {len(fitting)} of {len(fresh)} tensors from --init.")
    not_loaded = {
        "Not chosen": [name for name in fresh if name not in wanted],
        "Absent from the --init model": [name for name in wanted if name not in weights],
        "Of another shape": [name for name in wanted if name in weights and name not in fitting],
        "Without a place in this model": sorted(weights.keys() - fresh.keys()),
    }
    for reason, names in not_loaded.items():
        if names:
            reporter.warn(f"{reason}, so not loaded: {abridge(names, 8)}.")


def transfer_rows(
    weights: dict[str, Tensor],
    fresh: Weights,
    names: Iterable[str],
    old_labels: Sequence[str],
    new_labels: Sequence[str],
) -> dict[str, Tensor]:
    """Reorder tensors that have a row for each label. A new label keeps its fresh row."""
    old_rows, weights = {label: row for row, label in enumerate(old_labels)}, dict(weights)
    shared = [row for row, label in enumerate(new_labels) if label in old_rows]
    for name in set(names) & weights.keys() & fresh.keys():
        old, new = weights[name], fresh[name].clone()
        if old.shape[1:] == new.shape[1:]:
            new[shared] = old[[old_rows[new_labels[row]] for row in shared]]
            weights[name] = new
    return weights
