"""Export to whisper.cpp's file: sizes, the mel filters, the text tokens, then named tensors."""

import struct
from pathlib import Path

import numpy as np
from transformers.convert_slow_tokenizer import bytes_to_unicode

from trainloom.errors import TrainloomError
from trainloom.models.pretrained import Weights, rename_weights
from trainloom.recipes.whisper.config import MAX_TOKENS
from trainloom.recipes.whisper.model import Whisper, feature_extractor
from trainloom.recipes.whisper.recipe import WhisperRecipe

MAGIC, AUDIO_POSITIONS, HALF = 0x67676D6C, 1500, 1
VOCABULARY_SIZES = range(51_864, 51_867)  # from which the runtime works out the special tokens
_EMBEDDINGS = "decoder.token_embedding.weight"
_NAMES = {  # to OpenAI's
    r"^model\.": "",
    r"\.layers\.": ".blocks.",
    r"embed_positions\.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    r"^encoder\.layer_norm": "encoder.ln_post",
    r"^decoder\.layer_norm": "decoder.ln",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    **{"q_proj": "query", "k_proj": "key", "v_proj": "value", "out_proj": "out"},
    **{"fc1": "mlp.0", "fc2": "mlp.2"},
}


def export_ggml(recipe: WhisperRecipe, model: Whisper, out: Path) -> Path:
    sizes, vocabulary = recipe.config.model, recipe.vocabulary
    if sizes.vocabulary not in VOCABULARY_SIZES:
        raise TrainloomError("whisper.cpp needs Whisper's own tokens. Train with --init a Whisper.")
    if out.is_dir() or not out.suffix:
        out.mkdir(exist_ok=True)
        out /= f"ggml-{recipe.details.token or 'model'}.bin"
    layer, filters = (sizes.width, sizes.heads), feature_extractor(sizes.mels).mel_filters.T
    byte_of = {char: byte for byte, char in bytes_to_unicode().items()}
    with out.open("wb") as file:
        file.write(_ints(MAGIC, sizes.vocabulary, AUDIO_POSITIONS, *layer, sizes.encoder_layers))
        file.write(_ints(MAX_TOKENS, *layer, sizes.decoder_layers, sizes.mels, HALF))
        file.write(_ints(*filters.shape) + filters.astype("<f4").tobytes() + _ints(vocabulary.end))
        for token in map(vocabulary.tokenizer.id_to_token, range(vocabulary.end)):
            file.write(_ints(len(token)) + bytes(byte_of[char] for char in token))
        for name, tensor in _weights(recipe, model).items():
            is_half = tensor.ndim > 1 and "positional" not in name
            array: np.ndarray = tensor.numpy().astype("<f2" if is_half else "<f4")
            shape = (len(array), 1) if ".conv" in name and array.ndim == 1 else array.shape
            file.write(_ints(len(shape), len(name), is_half, *shape[::-1]) + name.encode())
            file.write(array.tobytes())
    return out


def _weights(recipe: WhisperRecipe, model: Whisper) -> Weights:
    """The file names no language and the runtime assumes English, so that token becomes ours."""
    weights, languages = rename_weights(model.state_dict(), _NAMES), recipe.vocabulary.languages
    if token := recipe.details.token:
        table = weights[_EMBEDDINGS] = weights[_EMBEDDINGS].clone()
        table[languages["en"]] = table[languages[token]]
    return weights


def _ints(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)
