"""Shared by the importers: renaming tensors, and reordering classes to match `Alphabet`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from trainloom.engine.runs.saved_model import SavedModel
from trainloom.errors import TrainloomError, abridge
from trainloom.models.pretrained import Weights
from trainloom.recipes.asr.quartznet import UNITS
from trainloom.text.alphabet import Alphabet

MISSING_CLASS_BIAS = -1e4  # for a required class that the imported model lacks


def quartznet_rules(depth: int) -> dict[str, str]:
    """Rename rules for `BLOCK.conv.INDEX.` and `BLOCK.res.0.INDEX.`. A unit spans five indices."""
    rules = {rf"^{depth + 2}\.conv\.0\.": "wide.conv.", rf"^{depth + 2}\.conv\.1\.": "wide.norm."}
    for block, name in ((0, "stem"), (depth + 1, "dilated")):
        for index, part in enumerate(("depthwise", "mix.conv", "mix.norm")):
            rules[rf"^{block}\.conv\.{index}\."] = f"{name}.{part}."
    rules |= {rf"^{block + 1}\.": f"blocks.{block}." for block in range(depth)}
    for unit in range(UNITS):
        for index, part in enumerate((f"depthwise.{unit}", f"mix.{unit}.conv", f"mix.{unit}.norm")):
            rules[rf"(?<=\d)\.conv\.{5 * unit + index}\."] = f".{part}."
    return rules | {r"\.res\.0\.0\.": ".residual.conv.", r"\.res\.0\.1\.": ".residual.norm."}


def to_saved_model(
    path: Path, settings: dict[str, Any], weights: Weights, classes: Sequence[str | None]
) -> SavedModel:
    """`classes` names each row of the head: "" is the blank, and None drops the row."""
    if "head.bias" not in weights or len(classes) != len(weights["head.bias"]):
        raise TrainloomError(f"The output layer of {path} does not fit its {len(classes)} classes.")
    letters = [name for name in classes if name]
    if all(name == name.upper() for name in letters):  # transcripts are lower case by default
        classes = [name and name.lower() for name in classes]
    elif any(name != name.lower() for name in letters):
        settings = {**settings, "text": {"lowercase": False}}
    rows = {name: row for row, name in enumerate(classes) if name is not None}
    if duplicates := sorted(
        {name for row, name in enumerate(classes) if name and rows[name] != row}
    ):
        raise TrainloomError(f"The alphabet of {path} has {abridge(duplicates)} twice. Correct it.")
    alphabet = Alphabet(["", " ", *(name for name in rows if name not in ("", " "))])
    order = [rows.get(name, len(classes)) for name in alphabet.symbols]
    weight, bias = weights["head.weight"], weights["head.bias"]
    weights = weights | {
        "head.weight": torch.cat([weight, torch.zeros_like(weight[:1])])[order],
        "head.bias": torch.cat([bias, bias.new_full([1], MISSING_CLASS_BIAS)])[order],
    }
    return SavedModel({"recipe": "asr", **settings}, alphabet.to_assets(), lambda: weights)
