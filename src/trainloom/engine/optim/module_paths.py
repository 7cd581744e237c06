"""Choosing parts of a model by module path, and freezing them."""

from collections.abc import Iterable, Sequence

from torch import nn

from trainloom.errors import TrainloomError, suggest


def longest_prefix(name: str, paths: Iterable[str]) -> str | None:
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
        if longest_prefix(name, paths):
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise TrainloomError("--freeze leaves nothing to train. Name fewer modules.")


def training_mode(model: nn.Module, frozen: Sequence[str]) -> None:
    """Frozen modules stay in evaluation mode, which freezes their batch statistics too."""
    model.train()
    for name, module in model.named_modules():
        if name in frozen:
            module.eval()
    for module in model.modules():
        if isinstance(module, nn.RNNBase) and not module.training:
            module.training, module.dropout = True, 0.0  # cuDNN has no backward pass otherwise
