"""Checkpoints of AGENDD/TTS-RWKV, which hold neither their character table nor their codec."""

import dataclasses
import string
from pathlib import Path

from trainloom.engine.data.assets import to_asset
from trainloom.engine.runs.saved_model import SavedModel
from trainloom.errors import TrainloomError
from trainloom.recipes.rwkv_tts.config import HEAD_SIZE, PRESETS, ModelConfig, RwkvTtsConfig
from trainloom.recipes.rwkv_tts.vocabulary import BEGIN, END, VOCABULARY, Vocabulary
from trainloom.storage import tensors

PRESET = "published-128"
SYMBOLS = [
    *string.ascii_lowercase,
    *string.digits,
    *("<unknown>", BEGIN, END),
    *" .,!?'\"-”â)]“è£;à$[’üê:(é&",
]
# Typical of read English at 12.5 tokens per second.
TOKENS_PER_SYMBOL = 1.0
MAX_CHARACTERS = 180


def import_model(name: str, config: RwkvTtsConfig) -> SavedModel | None:
    if not ((path := Path(name)).is_file() and path.suffix.lower() in (".pt", ".pth")):
        return None
    stored = tensors.load_state_dict(path, path)
    # The first block has no earlier values to mix in, and never uses these.
    unused = {f"blocks.0.att.v{part}" for part in range(3)}
    weights = {key: x.float() for key, x in stored.items() if key not in unused}
    try:
        depth = 1 + max(int(key.split(".")[1]) for key in weights if key.startswith("blocks."))
        w, a, v, g = (stored[f"blocks.{depth - 1}.att.{part}1"].shape[1] for part in "wavg")
        text_size, width = weights["text_embed.weight"].shape
        outputs = len(weights["head.weight"])
        if weights["blocks.0.att.r_k"].shape[1] != HEAD_SIZE or text_size < len(SYMBOLS):
            raise ValueError
    except (KeyError, ValueError, IndexError):
        raise TrainloomError(
            f"{path} is not a checkpoint of TTS-RWKV's src/rwkv7.py. Give one, or a run folder."
        ) from None
    settings = {
        "recipe": "rwkv-tts",
        "preset": PRESET,
        "layout": "prefix",
        "model": dataclasses.asdict(ModelConfig(width, depth, (w, a, v, g), text_size)),
        "codec": {"name": PRESETS[PRESET].codec.name, "size": outputs - 1},
    }
    vocabulary = Vocabulary(outputs - 1, SYMBOLS, ["corpus1"], TOKENS_PER_SYMBOL, MAX_CHARACTERS)
    return SavedModel(settings, {VOCABULARY: to_asset(vocabulary)}, lambda: weights)
