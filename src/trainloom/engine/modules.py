"""Choosing parts of a model by module path, to freeze them or load weights into them."""

from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor, nn

from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge, suggest


def deepest(name: str, paths: Iterable[str]) -> str | None:
    """The most specific of `paths` that contains the tensor or module `name`."""
    matches = [path for path in paths if name == path or name.startswith(path + ".")]
    return max(matches, key=len, default=None)


def require_paths(paths: Iterable[str], names: Iterable[str], flag: str) -> None:
    """Refuse a path that contains none of `names`."""
    parts = [name.split(".") for name in names]
    known = {".".join(part[:end]): None for part in parts for end in range(1, len(part) + 1)}
    for path in paths:
        if path not in known:
            choices = sorted(known, key=lambda name: name.count("."))
            raise TrainloomError(f"{flag} {path} matches nothing. {suggest(path, choices)}")


def freeze(model: nn.Module, paths: Sequence[str]) -> None:
    require_paths(paths, model.state_dict(), "--freeze")
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if deepest(name, paths):
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise TrainloomError("--freeze leaves nothing to train. Name fewer modules.")


def training_mode(model: nn.Module, frozen: Sequence[str]) -> None:
    """Frozen modules stay in evaluation mode, which holds their batch statistics too."""
    model.train()
    for name, module in model.named_modules():
        if name in frozen:
            module.eval()
    for module in model.modules():
        if isinstance(module, nn.RNNBase) and not module.training:
            module.training, module.dropout = True, 0.0  # cuDNN has no backward pass otherwise


def load_matching(
    model: nn.Module, weights: Mapping[str, Tensor], paths: Sequence[str], reporter: Reporter
) -> None:
    """Load the weights that fit, from `paths` or from everywhere, and say what was left."""
    own = model.state_dict()
    require_paths(paths, own.keys() & weights.keys(), "--init-modules")
    wanted = [name for name in own if not paths or deepest(name, paths)]
    fitting = {
        name: weights[name]
        for name in wanted
        if name in weights and weights[name].shape == own[name].shape
    }
    if not fitting:
        raise TrainloomError(
            "No tensor of the --init model fits this one. "
            "Leave out --preset and the model's settings to adopt its architecture."
        )
    model.load_state_dict(fitting, strict=False)
    reporter.note(f"Loaded {len(fitting)} of {len(own)} tensors from --init.")
    left = {
        "Not chosen": [name for name in own if name not in wanted],
        "Absent from the --init model": [name for name in wanted if name not in weights],
        "Of another shape": [name for name in wanted if name in weights and name not in fitting],
        "Without a place in this model": sorted(weights.keys() - own.keys()),
    }
    for reason, names in left.items():
        if names:
            reporter.warn(f"{reason}, so not loaded: {abridge(names, 8)}.")


def carry_rows(
    weights: dict[str, Tensor],
    fresh: Mapping[str, Tensor],
    names: Iterable[str],
    theirs: Sequence[str],
    ours: Sequence[str],
) -> dict[str, Tensor]:
    """Refit tensors that have a row for each of `theirs`. A new label keeps its fresh row."""
    places, weights = {label: at for at, label in enumerate(theirs)}, dict(weights)
    shared = [at for at, label in enumerate(ours) if label in places]
    for name in set(names) & weights.keys() & fresh.keys():
        old, new = weights[name], fresh[name].clone()
        if old.shape[1:] == new.shape[1:]:
            new[shared] = old[[places[ours[at]] for at in shared]]
            weights[name] = new
    return weights
