"""`--init`: loading another model's weights into a new one."""

from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor, nn

from trainloom.engine.optim.module_paths import longest_prefix, require_paths
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge


def load_matching(
    model: nn.Module, weights: Mapping[str, Tensor], paths: Sequence[str], reporter: Reporter
) -> None:
    """Load the weights that fit, from `paths` or from everywhere, and say what was left."""
    own = model.state_dict()
    require_paths(paths, own.keys() & weights.keys(), "--init-modules")
    wanted = [name for name in own if not paths or longest_prefix(name, paths)]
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


def transfer_rows(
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
