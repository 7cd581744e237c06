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
    """One vocabulary: the audio tokens, the end, and then the text, whose logits are zero."""
    own = dict(model.state_dict())
    text = own.pop("text_embed.weight")
    return {
        "emb.weight": torch.cat([own.pop("audio_embed.weight"), text]),
        **{f"blocks.0.ln0.{part}": own.pop(f"ln_in.{part}") for part in ("weight", "bias")},
        **own,
        "head.weight": F.pad(own["head.weight"], (0, 0, 0, len(text))),
    }


def export_rwkv(recipe: RwkvTts, model: Rwkv, out: Path) -> Path:
    files.require_unused(out)
    torch.save(official_weights(model), weights := io.BytesIO())
    text = {symbol: at for at, symbol in enumerate(recipe.vocabulary.symbols, model.end + 1)}
    about = {"codec": recipe.config.codec.name, "end": model.end, "text": text}
    content = {
        "model.pth": weights.getvalue(),
        "tokens.json": json.dumps(about, ensure_ascii=False, indent=1).encode(),
        **{name: own for name, own in recipe.assets.items() if name == ASSET},
    }
    files.write_folder(out, content)
    return out
