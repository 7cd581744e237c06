"""transformers' Whisper, with peft's LoRA if asked."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from transformers.models.whisper.modeling_whisper import WhisperAttention

from trainloom.audio.features import RATE
from trainloom.models import fused_layers, packed_attention
from trainloom.ops.jit import autocast_dtype
from trainloom.recipes.whisper.config import ModelConfig
from trainloom.recipes.whisper.vocabulary import Vocabulary

library: Any = transformers  # whose models have few annotations
Whisper = Any
LORA_SCALE = 2  # alpha over the rank
LORA_TARGETS = ("q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2")
_BASE, _DOWN, _UP = ".base_layer.", ".lora_A.default.weight", ".lora_B.default.weight"


def library_config(sizes: ModelConfig, vocabulary: Vocabulary) -> Any:
    values = {"d_model": sizes.width, "num_mel_bins": sizes.mels, "vocab_size": sizes.vocabulary}
    for part, layers in ("encoder", sizes.encoder_layers), ("decoder", sizes.decoder_layers):
        values |= {f"{part}_layers": layers, f"{part}_attention_heads": sizes.heads}
        values[f"{part}_ffn_dim"] = 4 * sizes.width
    values |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), vocabulary.end)
    return library.WhisperConfig(
        **values, decoder_start_token_id=vocabulary.start, begin_suppress_tokens=None
    )


def build(sizes: ModelConfig, vocabulary: Vocabulary, lora_rank: int | None = None) -> Whisper:
    model = library.WhisperForConditionalGeneration(library_config(sizes, vocabulary))
    # As a function, the tied output layer stays out of the state dict, and tied under sharding.
    del model.proj_out
    model.proj_out = functools.partial(_logits, model.model.decoder)
    model.model.decoder.embed_tokens.padding_idx = None  # which is also the end token's
    packed_attention.use_in(x for x in model.modules() if isinstance(x, WhisperAttention))
    fused_layers.use_in(model)
    model.model.encoder.layers[0].register_forward_pre_hook(_contiguous_input)
    if lora_rank:
        import peft

        targets, alpha = list(LORA_TARGETS), LORA_SCALE * lora_rank
        lora = peft.LoraConfig(r=lora_rank, lora_alpha=alpha, target_modules=targets)
        peft.inject_adapter_in_model(lora, model)
    model.model.encoder.embed_positions.requires_grad_(False)
    return model


def _contiguous_input(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Otherwise the residual stream keeps the convolutions' layout, and each layer copies it."""
    return inputs[0].contiguous(), *inputs[1:]


def _logits(decoder: nn.Module, hidden: Tensor) -> Tensor:
    return F.linear(hidden, decoder.get_parameter("embed_tokens.weight"))


def merged(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A plain Whisper's weights, with any LoRA added in."""
    plain = {name.replace(_BASE, "."): x for name, x in weights.items() if ".lora_" not in name}
    for layer in (name.removesuffix(_DOWN) for name in weights if name.endswith(_DOWN)):
        update = LORA_SCALE * weights[layer + _UP] @ weights[layer + _DOWN]
        plain[f"{layer}.weight"] = plain[f"{layer}.weight"] + update
    return plain


def fitted_to(fresh: Mapping[str, Tensor], plain: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Plain weights under the names of the model whose state dict is `fresh`, with its LoRA."""
    names = {name.replace(_BASE, "."): name for name in fresh}
    lora = {name: x for name, x in fresh.items() if ".lora_" in name}
    return {names.get(name, name): x for name, x in plain.items()} | lora


@functools.cache
def feature_extractor(mels: int) -> Any:
    return library.WhisperFeatureExtractor(feature_size=mels)


def log_mels(clips: Sequence[np.ndarray], mels: int) -> Tensor:
    """(clips, mels, 3000), of samples that are padded to 30 seconds."""
    extractor = feature_extractor(mels)
    features = (extractor(clip, sampling_rate=RATE, return_tensors="pt") for clip in clips)
    return torch.cat([batch["input_features"] for batch in features])


def restored(sizes: ModelConfig, vocabulary: Vocabulary, weights: Mapping[str, Tensor]) -> Whisper:
    """For inference, with any LoRA merged."""
    with torch.device("meta"):
        model = build(sizes, vocabulary)
    model.load_state_dict({name: x.float() for name, x in merged(weights).items()}, assign=True)
    return model.eval()


def decoder_states(model: Whisper, tokens: Tensor, encoded: Tensor) -> Tensor:
    """Padding comes last, where the causal mask hides it."""
    # Left to make the mask itself, transformers would wait for the device.
    causal = tokens.new_ones(1, 1, tokens.shape[1], tokens.shape[1], dtype=torch.bool).tril()
    encoded = encoded.to(autocast_dtype(encoded))  # once, and not in each of the layers
    return model.model.decoder(tokens, causal, encoded, use_cache=False).last_hidden_state
