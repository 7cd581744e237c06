"""What other toolkits call each tensor. Every one of ours is exactly one of theirs."""

import re
from collections.abc import Iterable, Mapping

from torch import Tensor

_P, _E = "paligemma_with_expert.paligemma.", "paligemma_with_expert.gemma_expert."
_TOWER = "vision_tower.vision_model."
_NORMS = {"norm1": "input_layernorm", "norm2": "post_attention_layernorm"}
_GEMMA = {
    **_NORMS,
    **{name: f"self_attn.{name[0]}_proj" for name in ("q", "k", "v", "out")},
    **{name: f"mlp.{name}_proj" for name in ("gate", "up", "down")},
}
_SIGLIP = {
    **{name: f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")},
    **{"norm1": "layer_norm1", "norm2": "layer_norm2", "up": "mlp.fc1", "down": "mlp.fc2"},
}
_MODULES = {
    "vision.patches": f"{_P}model.{_TOWER}embeddings.patch_embedding",
    "vision.positions": f"{_P}model.{_TOWER}embeddings.position_embedding",
    "vision.blocks": f"{_P}model.{_TOWER}encoder.layers",
    "vision.norm": f"{_P}model.{_TOWER}post_layernorm",
    "vision.projector": f"{_P}model.multi_modal_projector.linear",
    "language.tokens": f"{_P}lm_head",  # tied to the embedding, which is usually left out
    "language.blocks": f"{_P}model.language_model.layers",
    "language.norm": f"{_P}model.language_model.norm",
    "expert.blocks": f"{_E}model.layers",
    "expert.norm": f"{_E}model.norm",
    "expert.state": "state_proj",
    "expert.actions": "action_in_proj",
    "expert.velocity": "action_out_proj",
}
UNUSED_HEAD = f"{_E}lm_head.weight"
UNUSED_EMBEDDING = "model.dit.embed_tokens.weight"

# From starVLA's, transformers' and LeRobot's names to openpi's, in order.
_TO_OPENPI = {
    r"^vlm\.model\.": _P,
    r"^action_head\.gemma_expert\.": _E,
    r"^(model\.)?(action_head\.|embed_action_time\.)?": "",
    r"^vlm\.(language_model)\.model\.": r"vlm.\1.",
    r"^vlm\.": _P + "model.",
    r"^dit\.": _E + "model.",
    r"vision_tower\.(vision_model\.)?": _TOWER,
    r"model\.language_model\.embed_tokens": "lm_head",
    r"^action_(time_mlp)": r"\1",
}


def openpi_name(name: str, variant: str) -> str:
    stream, module, *rest = name.split(".")
    if module in ("time_in", "time_out"):
        return ".".join(["action_" * (variant == "pi0") + module.replace("_", "_mlp_"), *rest])
    if module == "blocks":
        rest[1] = (_SIGLIP if stream == "vision" else _GEMMA)[rest[1]]
    return ".".join([_MODULES[f"{stream}.{module}"], *rest])


def transformers_name(name: str, variant: str) -> str:
    theirs = openpi_name(name, variant).replace("lm_head", "model.language_model.embed_tokens")
    theirs = theirs.replace(_P + "model.", "model.vlm.").replace(_E + "model.", "model.dit.")
    theirs = theirs.replace(_TOWER, "vision_tower.")
    return theirs if theirs.startswith(("model.", "action_out")) else "embed_action_time." + theirs


def rename_imported(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """From any of the four layouts. A name that is none of theirs stays as it is."""
    found = {}
    for name, tensor in weights.items():
        for pattern, replacement in _TO_OPENPI.items():
            name = re.sub(pattern, replacement, name, count=1)
        if name not in (UNUSED_HEAD, f"{_E}model.embed_tokens.weight"):
            found[_ours(name)] = tensor
    return found


def _ours(name: str) -> str:
    modules = _MODULES | {"expert.time_in": "time_mlp_in", "expert.time_out": "time_mlp_out"}
    name = _replaced(name, modules.items())
    if found := re.fullmatch(r"(\w+)(\.blocks\.\d+\.)(.+)", name):
        inner = _SIGLIP if found[1] == "vision" else _GEMMA
        return found[1] + found[2] + _replaced(found[3], inner.items())
    return name


def _replaced(name: str, pairs: Iterable[tuple[str, str]]) -> str:
    own = (ours + name[len(theirs) :] for ours, theirs in pairs if name.startswith(theirs + "."))
    return next(own, name)
