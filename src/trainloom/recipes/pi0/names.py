"""The one-to-one mapping between our tensor names and those of other toolkits."""

import re
from collections.abc import Iterable, Mapping

from torch import Tensor

_VLM = "paligemma_with_expert.paligemma."
_EXPERT = "paligemma_with_expert.gemma_expert."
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
    "vision.patches": f"{_VLM}model.{_TOWER}embeddings.patch_embedding",
    "vision.positions": f"{_VLM}model.{_TOWER}embeddings.position_embedding",
    "vision.blocks": f"{_VLM}model.{_TOWER}encoder.layers",
    "vision.norm": f"{_VLM}model.{_TOWER}post_layernorm",
    "vision.projector": f"{_VLM}model.multi_modal_projector.linear",
    "language.tokens": f"{_VLM}lm_head",  # tied to the embedding, which is usually left out
    "language.blocks": f"{_VLM}model.language_model.layers",
    "language.norm": f"{_VLM}model.language_model.norm",
    "expert.blocks": f"{_EXPERT}model.layers",
    "expert.norm": f"{_EXPERT}model.norm",
    "expert.state": "state_proj",
    "expert.actions": "action_in_proj",
    "expert.velocity": "action_out_proj",
}
UNUSED_HEAD = f"{_EXPERT}lm_head.weight"
UNUSED_EMBEDDING = "model.dit.embed_tokens.weight"

# From starVLA's, transformers' and LeRobot's names to openpi's, in order.
_TO_OPENPI = {
    r"^vlm\.model\.": _VLM,
    r"^action_head\.gemma_expert\.": _EXPERT,
    r"^(model\.)?(action_head\.|embed_action_time\.)?": "",
    r"^vlm\.(language_model)\.model\.": r"vlm.\1.",
    r"^vlm\.": _VLM + "model.",
    r"^dit\.": _EXPERT + "model.",
    r"vision_tower\.(vision_model\.)?": _TOWER,
    r"model\.language_model\.embed_tokens": "lm_head",
    r"^action_(time_mlp)": r"\1",
}


def openpi_name(name: str, variant: str) -> str:
    stream, module, *rest = name.split(".")
    if module in ("time_in", "time_out"):
        prefix = "action_" if variant == "pi0" else ""
        return ".".join([prefix + module.replace("_", "_mlp_"), *rest])
    if module == "blocks":
        rest[1] = (_SIGLIP if stream == "vision" else _GEMMA)[rest[1]]
    return ".".join([_MODULES[f"{stream}.{module}"], *rest])


def transformers_name(name: str, variant: str) -> str:
    key = openpi_name(name, variant).replace("lm_head", "model.language_model.embed_tokens")
    key = key.replace(_VLM + "model.", "model.vlm.").replace(_EXPERT + "model.", "model.dit.")
    key = key.replace(_TOWER, "vision_tower.")
    return key if key.startswith(("model.", "action_out")) else "embed_action_time." + key


def rename_imported(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Renames from any of the four layouts to ours. Unrecognised names are kept."""
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in _TO_OPENPI.items():
            name = re.sub(pattern, replacement, name, count=1)
        if name not in (UNUSED_HEAD, f"{_EXPERT}model.embed_tokens.weight"):
            renamed[_from_openpi(name)] = tensor
    return renamed


def _from_openpi(name: str) -> str:
    modules = _MODULES | {"expert.time_in": "time_mlp_in", "expert.time_out": "time_mlp_out"}
    name = _replace_prefix(name, modules.items())
    if match := re.fullmatch(r"(\w+)(\.blocks\.\d+\.)(.+)", name):
        layer_names = _SIGLIP if match[1] == "vision" else _GEMMA
        return match[1] + match[2] + _replace_prefix(match[3], layer_names.items())
    return name


def _replace_prefix(name: str, pairs: Iterable[tuple[str, str]]) -> str:
    for trainloom_prefix, openpi_prefix in pairs:
        if name.startswith(openpi_prefix + "."):
            return trainloom_prefix + name[len(openpi_prefix) :]
    return name
