"""Reading a text encoder that transformers saved. No code from it is ever run."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from trainloom.errors import TrainloomError, abridge
from trainloom.models.pretrained import UnsupportedModel, Weights
from trainloom.models.text_encoder import library, library_config
from trainloom.storage import hub
from trainloom.text.tokenizer import Subwords

_NOT_TEXT_ENCODERS = ("wav2vec2", "perceiver", "reformer", "tapas", "esm", "xmod")


def encoder_config(model: hub.ModelFiles) -> dict[str, Any] | None:
    """None if it is no transformers checkpoint."""
    values = model.read_json("config.json")
    if (model_type := values.get("model_type")) is None:
        return None
    if "auto_map" in values and str(model_type) not in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        raise UnsupportedModel(f"{model.name} needs its own code, which Trainloom never runs.")
    if (
        str(model_type) in MODEL_FOR_MASKED_LM_MAPPING_NAMES
        and model_type not in _NOT_TEXT_ENCODERS
    ):
        config = library_config(values)
        if not (config.is_encoder_decoder or getattr(config, "is_decoder", False)):
            dropped = "_name_or_path", "auto_map", "id2label", "label2id", "problem_type"
            return {
                key: x for key, x in values.items() if key not in (*dropped, "torch_dtype", "dtype")
            }
    raise UnsupportedModel(
        f"{model.name} is a {model_type}, and no text encoder such as BERT or XLM-R."
    )


def require_fitting(values: Mapping[str, Any], subwords: Subwords, name: str) -> None:
    if len(subwords) > (size := library_config(values).vocab_size):
        raise TrainloomError(
            f"The tokenizer of {name} has {len(subwords):,} entries, and the model has {size:,}. "
            "Copy the tokenizer's files from the model that it was trained with."
        )


def read_weights(auto_class: Any, folder: Path) -> tuple[Weights, list[str]]:
    """Under the names of `auto_class`, without a pooler. Also the head's that the files lack."""
    try:
        with quietly():
            network, report = auto_class.from_pretrained(
                folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
    except Exception as error:  # a damaged file can raise nearly anything
        raise TrainloomError(f"{folder} cannot be loaded ({error}). Copy it again.") from None
    prefix = "" if network.base_model is network else network.base_model_prefix
    missing = sorted(name for name in report["missing_keys"] if "pooler" not in name)
    if required := [name for name in missing if name.startswith(prefix)]:
        raise TrainloomError(f"{folder} lacks {abridge(required, 3)}. Copy its whole folder again.")
    weights = network.state_dict()
    return {name: x for name, x in weights.items() if "pooler" not in name}, missing


def for_tokenizer(values: Mapping[str, Any], subwords: Subwords) -> dict[str, Any]:
    """An encoder's config, with the size and the special ids of another vocabulary."""
    roles = {"pad": "pad", "cls": "cls", "bos": "cls", "sep": "sep", "eos": "sep", "mask": "mask"}
    config = library_config(values)
    ids = {
        f"{key}_token_id": subwords.ids[role]
        for key, role in roles.items()
        if getattr(config, f"{key}_token_id", None) is not None
    }
    return {**values, **ids, "vocab_size": len(subwords)}


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' progress bars, and its report of unused heads."""
    logging = library.utils.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
