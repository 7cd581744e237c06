"""Export to transformers, as the CTC model of the encoder's family, with its processor."""

import json
from pathlib import Path
from typing import Any

import tokenizers
import transformers
from torch import nn

from trainloom.errors import TrainloomError
from trainloom.recipes.asr.pretrained.base import LinearCtc
from trainloom.recipes.asr.recipe import AsrRecipe
from trainloom.storage import files, tensors
from trainloom.text.alphabet import BLANK

library: Any = transformers
PAD, UNKNOWN = "<pad>", "<unk>"
_CTC_CLASSES = {  # by the encoder's model type: the class, its encoder's path and its head's
    "wav2vec2": ("Wav2Vec2ForCTC", "wav2vec2", "lm_head"),
    "hubert": ("HubertForCTC", "hubert", "lm_head"),
    "wav2vec2-bert": ("Wav2Vec2BertForCTC", "wav2vec2_bert", "lm_head"),
    "omniasr_audio": ("OmniASRForCTC", "model.audio_tower", "ctc_head"),
}


def export_transformers(recipe: AsrRecipe, model: nn.Module, out: Path) -> Path:
    if not isinstance(model, LinearCtc):
        raise TrainloomError(
            f"transformers has no CTC class for the {recipe.config.model.architecture} "
            "architecture. Use --format onnx or sherpa."
        )
    class_name, encoder_path, head_path = _CTC_CLASSES[model.encoder.config.model_type]
    symbols = [PAD, *recipe.alphabet.symbols[1:]]
    out.mkdir(exist_ok=True)
    if recipe.config.model.architecture == "omniasr":
        config = library.OmniASRCTCConfig(
            audio_config=model.encoder.config.to_dict(),
            initializer_range=model.encoder.config.initializer_range,
            blank_token_id=BLANK,
        )
        processor = _omnilingual_processor(symbols)
    else:
        config = type(model.encoder.config).from_dict(model.encoder.config.to_dict())
        processor = _wav2vec2_processor(recipe, symbols, out)
    config.update(
        {"architectures": [class_name], "vocab_size": len(symbols), "pad_token_id": BLANK}
    )
    config.save_pretrained(out)
    processor.save_pretrained(out)
    weights = model.encoder.state_dict(prefix=f"{encoder_path}.")
    weights |= model.head.state_dict(prefix=f"{head_path}.")
    tensors.save({name: x.contiguous() for name, x in weights.items()}, out / "model.safetensors")
    return out


def _wav2vec2_processor(recipe: AsrRecipe, symbols: list[str], out: Path) -> Any:
    space = "▁" if "|" in symbols else "|"
    vocabulary = {symbol.replace(" ", space): row for row, symbol in enumerate(symbols)}
    files.write_bytes(path := out / "vocab.json", json.dumps(vocabulary).encode())
    tokenizer = library.Wav2Vec2CTCTokenizer(
        str(path), pad_token=PAD, unk_token=UNKNOWN, word_delimiter_token=space
    )
    config = recipe.config
    if config.model.architecture == "wav2vec2-bert":
        return library.Wav2Vec2BertProcessor(library.SeamlessM4TFeatureExtractor(), tokenizer)
    features = library.Wav2Vec2FeatureExtractor(
        do_normalize=config.features.normalize != "no",
        return_attention_mask=config.wav2vec2.stem_norm == "layer",
    )
    return library.Wav2Vec2Processor(features, tokenizer)


def _omnilingual_processor(symbols: list[str]) -> Any:
    vocabulary = {symbol: row for row, symbol in enumerate([*symbols, UNKNOWN])}
    characters = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token=UNKNOWN))
    characters.decoder = tokenizers.decoders.Fuse()
    tokenizer = library.ParakeetTokenizer(
        tokenizer_object=characters, pad_token=PAD, unk_token=UNKNOWN
    )
    return library.OmniASRCTCProcessor(library.OmniASRFeatureExtractor(), tokenizer)
