"""wav2vec2's tensors and modules as earlier versions named them, in transformers' names.

Stored runs and models have those names, and so do commands such as `--freeze blocks.0`.
"""

import re

_RULES = {
    r"^stem\.(\d)\.norm\b": r"stem.\1.layer_norm",
    r"^stem\.": "feature_extractor.conv_layers.",
    r"^stem$": "feature_extractor",
    r"^projection_norm\b": "feature_projection.layer_norm",
    r"^projection\b": "feature_projection.projection",
    r"^masked$": "masked_spec_embed",
    r"^position\b": "encoder.pos_conv_embed.conv",
    r"\.gain$": ".parametrizations.weight.original0",
    r"\.direction$": ".parametrizations.weight.original1",
    r"^norm\b": "encoder.layer_norm",
    r"^blocks\b": "encoder.layers",
    r"\.(q)uery\b|\.(k)ey\b|\.(v)alue\b|\.(out)\b": r".attention.\1\2\3\4_proj",
    r"\.up\b": ".feed_forward.intermediate_dense",
    r"\.down\b": ".feed_forward.output_dense",
    r"\.first_norm\b": ".layer_norm",
    r"\.second_norm\b": ".final_layer_norm",
    r"\.adapter\.0\b": ".adapter.norm",
    r"\.adapter\.1\b": ".adapter.linear_1",
    r"\.adapter\.3\b": ".adapter.linear_2",
    r"\.adapter\b": ".adapter_layer",
}
_EARLIER_NAME = re.compile(r"(stem|projection|projection_norm|masked|position|norm|blocks)\b")


def wav2vec2_name(name: str) -> str:
    if not _EARLIER_NAME.match(name):
        return name
    for pattern, replacement in _RULES.items():
        name = re.sub(pattern, replacement, name)
    return f"encoder.{name}"
