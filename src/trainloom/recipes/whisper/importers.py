"""Whisper as transformers saves it, and the tokenizer of a model that starts from nothing."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import msgspec
import tokenizers

from trainloom.engine.data.assets import Assets, to_asset
from trainloom.engine.runs.saved_model import SavedModel
from trainloom.errors import TrainloomError
from trainloom.models import pretrained
from trainloom.recipes.whisper.config import MAX_TOKENS, PUBLISHED, ModelConfig, WhisperConfig
from trainloom.recipes.whisper.details import DETAILS, Details
from trainloom.recipes.whisper.model import library
from trainloom.recipes.whisper.vocabulary import (
    MARKERS,
    NUM_TIMES,
    TIMES_PER_SECOND,
    TOKENIZER,
    TOKENIZER_CONFIG,
    Vocabulary,
)
from trainloom.storage.files import read_json

_FILES = (
    *(TOKENIZER, TOKENIZER_CONFIG, "generation_config.json", "vocab.json", "merges.txt"),
    *("added_tokens.json", "special_tokens_map.json", DETAILS),
)
_KEYS = {  # ModelConfig field: transformers key
    "width": "d_model",
    "heads": "encoder_attention_heads",
    "encoder_layers": "encoder_layers",
    "decoder_layers": "decoder_layers",
    "mels": "num_mel_bins",
    "vocabulary": "vocab_size",
}


def import_model(name: str, _: WhisperConfig) -> SavedModel | None:
    if not (folder := pretrained.locate(name, ["whisper"], lambda _: _FILES)):
        if Path(name, "adapter_config.json").is_file():
            raise pretrained.UnsupportedModel(
                f"{name} is a peft adapter. Merge it into its model with `merge_and_unload`, "
                "and save that with its processor."
            )
        return None
    config = read_json(folder / "config.json")
    generation = config | read_json(folder / "generation_config.json")
    try:
        sizes = msgspec.convert({field: config[key] for field, key in _KEYS.items()}, ModelConfig)
        keys = {"suppressed": "suppress_tokens", "alignment_heads": "alignment_heads"}
        details = msgspec.convert(
            {x: generation.get(key) or () for x, key in keys.items()}, Details
        )
    except (KeyError, msgspec.ValidationError) as error:
        raise TrainloomError(f"{folder} has a damaged config ({error}). Copy it again.") from None
    fixed: dict[str, Any] = dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 4 * sizes.width)
    fixed |= {"max_source_positions": 1500, "max_target_positions": MAX_TOKENS}
    fixed |= {"decoder_attention_heads": sizes.heads, "activation_function": "gelu"}
    pretrained.require(config, fixed | {"tie_word_embeddings": True}, folder)

    assets = _tokenizer_assets(_load_tokenizer(folder))
    vocabulary = Vocabulary(assets)
    code = language_code(str(generation.get("language")).strip("<|>"))
    if vocabulary.first_time + NUM_TIMES != sizes.vocabulary:
        raise TrainloomError(
            f"The tokenizer of {folder} does not fit its {sizes.vocabulary:,} embeddings. "
            "Copy the tokenizer's files from the model that it was tuned from."
        )
    exported = read_json(folder / DETAILS)  # an export's, with the name of a borrowing language
    language = exported.get("language") if exported.get("token") == code else None
    details = msgspec.structs.replace(
        details,
        language=str(language) if language else None,
        token=code if code in vocabulary.languages else None,
        suppressed=tuple(id_ for id_ in details.suppressed if id_ < vocabulary.end),
    )

    def weights() -> pretrained.Weights:
        named = pretrained.rename_weights(
            pretrained.read_weights(folder), {r"^(?!model\.)": "model."}
        )
        return {name: tensor for name, tensor in named.items() if "proj_out" not in name}

    def distance(preset: str) -> tuple[int, int]:
        other = PUBLISHED[preset].model
        return abs(other.width - sizes.width), abs(other.decoder_layers - sizes.decoder_layers)

    settings = {"preset": min(PUBLISHED, key=distance), "model": dataclasses.asdict(sizes)}
    return SavedModel(settings, {**assets, DETAILS: to_asset(details)}, weights)


def language_code(language: str) -> str:
    """Whisper's code for mn, mn-MN or Mongolian. Another language's name comes back in part."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = language.strip().lower()
    return TO_LANGUAGE_CODE.get(name) or name.replace("_", "-").partition("-")[0]


def byte_tokenizer() -> Assets:
    """A token for each byte, and three languages."""
    names = "startoftranscript", "en", "es", "ru", *MARKERS
    symbols = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    tokenizer = library.WhisperTokenizer(
        vocab={symbol: id_ for id_, symbol in enumerate(symbols)},
        merges=[],
        extra_special_tokens=[f"<|{name}|>" for name in names],
    )
    tokenizer.add_tokens([f"<|{index / TIMES_PER_SECOND:.2f}|>" for index in range(NUM_TIMES)])
    return _tokenizer_assets(tokenizer)


def _load_tokenizer(folder: Path) -> Any:
    if not any((folder / name).exists() for name in (TOKENIZER, "vocab.json")):
        raise TrainloomError(
            f"{folder} has no {TOKENIZER}, as is usual for a Trainer's checkpoint. "
            "Copy the tokenizer's files from the model that it was tuned from."
        )
    try:
        return library.WhisperTokenizer.from_pretrained(folder)
    except Exception as error:  # the tokenizers library raises the base class
        raise TrainloomError(
            f"The tokenizer of {folder} is damaged ({error}). Copy it again."
        ) from None


def _tokenizer_assets(tokenizer: Any) -> Assets:
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        return {name: Path(folder, name).read_bytes() for name in (TOKENIZER, TOKENIZER_CONFIG)}
