"""Export under the official key names, for the `rwkv` package and the tools that read its files."""

import io
import json
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.models.codecs import ASSET
from trainloom.recipes.rwkv_tts.model import Rwkv
from trainloom.recipes.rwkv_tts.recipe import RwkvTts
from trainloom.storage import files


def official_weights(model: Rwkv) -> dict[str, Tensor]:
    """A state dict with one vocabulary: audio tokens, end token, then text (with zero logits)."""
    state = dict(model.state_dict())
    text_embedding = state.pop("text_embed.weight")
    return {
        "emb.weight": torch.cat([state.pop("audio_embed.weight"), text_embedding]),
        **{f"blocks.0.ln0.{part}": state.pop(f"ln_in.{part}") for part in ("weight", "bias")},
        **state,
        "head.weight": F.pad(state["head.weight"], (0, 0, 0, len(text_embedding))),
    }


def export_rwkv(recipe: RwkvTts, model: Rwkv, out: Path) -> Path:
    torch.save(official_weights(model), weights := io.BytesIO())
    text_ids = {
        symbol: index for index, symbol in enumerate(recipe.vocabulary.symbols, model.end + 1)
    }
    metadata = {"codec": recipe.config.codec.name, "end": model.end, "text": text_ids}
    metadata |= {"layout": recipe.config.layout, "codebooks": recipe.vocabulary.codebooks}
    content = {
        "model.pth": weights.getvalue(),
        "tokens.json": json.dumps(metadata, ensure_ascii=False, indent=1).encode(),
        **{name: asset for name, asset in recipe.assets.items() if name == ASSET},
    }
    files.write_folder(out, content)
    return out
