"""The encoder that a run starts from: transformers', sentence-transformers', or another run's."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import msgspec
import torch
from tokenizers import normalizers

from trainloom.engine.data.assets import Assets, from_asset, to_asset
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import SavedModel, find_model, open_named
from trainloom.errors import TrainloomError
from trainloom.models import bert_format, encoder_files, pretrained, text_encoder
from trainloom.models.pretrained import Weights
from trainloom.models.weight_files import PICKLE, SAFETENSORS
from trainloom.recipes.shared.encoders.config import JobConfig
from trainloom.recipes.shared.encoders.details import DETAILS, Dense, Details
from trainloom.recipes.shared.encoders.model import DELTAS, merged, table_name
from trainloom.storage import hub
from trainloom.text.tokenizer import (
    TOKENIZER,
    Subwords,
    TokenizerConfig,
    open_tokenizer,
    parse_tokenizer,
    train_tokenizer,
)

PARENT_RECIPES = ("bert", "classify", "tag", "embed")
DEFAULT_MAX_TOKENS = 512
POOLING_FLAGS = {
    "mean": "pooling_mode_mean_tokens",
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
}
_TINY = {"width": 32, "depth": 2, "heads": 1, "inner": 64, "positions": 64, "dropout": 0.0}


def import_encoder(name: str, _: JobConfig) -> SavedModel | None:
    """For the recipes that add a head."""
    saved = _imported(name)
    return saved and replace(saved, unfit="has no head that Trainloom trained")


def import_embedder(name: str, _: JobConfig) -> SavedModel | None:
    """Only a sentence-transformers model is of use as it is."""
    if not (saved := _imported(name)) or "modules.json" in hub.model_files(name):
        return saved
    return replace(saved, unfit="was not trained to embed")


def open_parent(name: str) -> SavedModel:
    """Its assets are those of the three recipes, and its weights are for `encoder_weights`."""
    if not find_model(name) and (saved := _imported(name)):
        return saved
    saved = open_named(name, Reporter())
    if (recipe := saved.settings["recipe"]) not in PARENT_RECIPES:
        raise TrainloomError(f"{name} is a model of the {recipe} recipe. Give a text encoder.")
    if recipe != "bert":
        return saved
    if bert_format.NETWORK in saved.assets:
        network = from_asset(saved.assets, bert_format.NETWORK, dict[str, Any])
    else:
        subwords = Subwords(saved.assets[TOKENIZER])
        network = bert_format.transformers_config(saved.settings["model"], subwords)
    assets = {**saved.assets, DETAILS: to_asset(Details(network, _usual_length(network)))}
    return SavedModel(saved.settings, assets, saved.weights)


def download(name: str) -> None:
    if hub.is_hub_name(name):
        open_parent(name).weights()


def random_parent(texts: Sequence[str]) -> Assets:
    """For a run without --init."""
    tokenizer = train_tokenizer(texts, TokenizerConfig(size=500))
    sizes = {"architecture": "classic", **_TINY}
    network = bert_format.transformers_config(sizes, Subwords(tokenizer))
    return {TOKENIZER: tokenizer, DETAILS: to_asset(Details(network, _usual_length(network)))}


def encoder_weights(weights: Weights, assets: Assets, network: Mapping[str, Any]) -> Weights:
    """A parent's weights under our names, with any deltas merged. `network` is the child's."""
    if DELTAS in weights:
        return merged(weights, Details.of(assets))
    if bert_format.NETWORK in assets:
        named = {name.removeprefix("network."): tensor for name, tensor in weights.items()}
    else:
        is_modern = network["model_type"] == "modernbert"
        named = bert_format.transformers_weights(weights, "modern" if is_modern else "classic")
    config = text_encoder.library_config(network)
    prefix = text_encoder.library.MODEL_MAPPING[type(config)]
    prefix = (prefix[0] if isinstance(prefix, tuple) else prefix).base_model_prefix + "."
    return {
        name.replace(prefix, "network.", 1): tensor
        for name, tensor in named.items()
        if name.startswith(prefix) and "pooler" not in name
    }


def _usual_length(network: Mapping[str, Any]) -> int:
    return min(text_encoder.max_positions(text_encoder.library_config(network)), DEFAULT_MAX_TOKENS)


def _imported(name: str) -> SavedModel | None:
    """The weights are downloaded when they are first read, so that `check` needs none."""
    source = hub.model_files(name)
    if (network := encoder_files.encoder_config(source)) is None:
        return None
    tokenizer = open_tokenizer(name)
    if source.read_json("sentence_bert_config.json").get("do_lower_case"):
        tokenizer = _lowercasing(tokenizer)
    encoder_files.require_fitting(network, Subwords(tokenizer), name)
    details, read_projection = _sentence_modules(source, Details(network, _usual_length(network)))

    def weights() -> Weights:
        folder = pretrained.locate(name, [network["model_type"]], lambda _: ())
        assert folder
        loaded, _ = encoder_files.read_weights(text_encoder.library.AutoModel, folder)
        named = {f"network.{key}": tensor for key, tensor in loaded.items()}
        deltas = torch.zeros(1, named[table_name(details)].shape[1])
        return {**named, **read_projection(), DELTAS: deltas}

    return SavedModel({}, {TOKENIZER: tokenizer, DETAILS: to_asset(details)}, weights)


def _lowercasing(content: bytes) -> bytes:
    tokenizer = parse_tokenizer(content, TOKENIZER)
    steps = (x for x in (normalizers.Lowercase(), tokenizer.normalizer) if x is not None)
    tokenizer.normalizer = normalizers.Sequence(list(steps))
    return tokenizer.to_str().encode()


def _sentence_modules(
    source: hub.ModelFiles, details: Details
) -> tuple[Details, Callable[[], Weights]]:
    """What sentence-transformers does after the encoder, and a reader of its weights."""
    if "modules.json" not in source:
        return details, dict
    changes: dict[str, Any] = {"projection": []}
    dense_folders: list[PurePosixPath] = []
    try:
        for module in json.loads((source.fetch(["modules.json"]) / "modules.json").read_bytes()):
            kind, folder = module["type"].rpartition(".")[2], PurePosixPath(module["path"])
            if folder.is_absolute() or ".." in folder.parts:
                raise ValueError(f"{folder} is outside it")
            config = source.read_json(str(folder / "config.json"))
            if kind == "Pooling":
                flags = [key for key in config if key.startswith("pooling_mode_") and config[key]]
                modes = {flag: mode for mode, flag in POOLING_FLAGS.items()}
                named = " and ".join(modes.get(flag, flag) for flag in flags)
                changes["pooling"] = config.get("pooling_mode") or named
            elif kind == "Dense" and config["activation_function"].endswith(("Tanh", "Identity")):
                changes["projection"].append(msgspec.convert(config, Dense))
                dense_folders.append(folder)
            elif kind not in ("Transformer", "Normalize"):
                raise ValueError(f"its module {folder} is a {kind}")
        length = source.read_json("sentence_bert_config.json").get("max_seq_length")
        length = length or source.read_json("tokenizer_config.json").get("model_max_length")
        changes["max_tokens"] = min(length or details.max_tokens, details.max_tokens)
        details = msgspec.convert(
            msgspec.to_builtins(msgspec.structs.asdict(details) | changes), Details
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise TrainloomError(
            f"The modules of {source.name} are damaged or not supported ({error}). "
            "To use its encoder alone, give a copy without modules.json."
        ) from None

    def read_projection() -> Weights:
        weights = {}
        for number, folder in enumerate(dense_folders):
            names = [
                name for file in (SAFETENSORS, PICKLE) if (name := f"{folder}/{file}") in source
            ]
            path = source.fetch(names[:1]) / (names[0] if names else folder / SAFETENSORS)
            for key, tensor in pretrained.load_files([path]).items():
                weights[key.replace("linear", f"projection.{2 * number}")] = tensor.float()
        return weights

    return details, read_projection
