"""QuartzNet and CRNN checkpoints of tugstugi/mongolian-speech-recognition, which lack alphabets."""

import dataclasses
import os
import unicodedata
from pathlib import Path

from trainloom.engine.runs.saved_model import SavedModel
from trainloom.errors import TrainloomError
from trainloom.models.pretrained import rename_weights
from trainloom.recipes.asr.config import PRESETS
from trainloom.recipes.asr.importers.convert import quartznet_rules, to_saved_model
from trainloom.storage import tensors
from trainloom.text.decoding import read_lines

_CRNN = {
    r"^cnn\.conv(\d)\.": r"blocks.\1.conv.",
    r"^cnn\.batchnorm(\d)\.": r"blocks.\1.norm.",
    r"^rnn\.0\.rnn\.": "first.lstm.",
    r"^rnn\.0\.embedding\.": "between.",
    r"^rnn\.1\.rnn\.": "second.lstm.",
    r"^rnn\.1\.embedding\.": "head.",
}


def read(path: Path, alphabet: str | None) -> SavedModel:
    state_dict = tensors.load_state_dict(path, path)
    depth = len({name.split(".")[1] for name in state_dict if name.startswith("encoder.")}) - 3
    if "rnn.1.embedding.bias" in state_dict:
        preset, rules = "crnn", _CRNN
    elif depth in (5, 10, 15) and "decoder_layers.0.bias" in state_dict:
        preset = f"quartznet{depth}x5"
        rules = {r"^encoder\.": "", **quartznet_rules(depth), r"^decoder_layers\.0\.": "head."}
    else:
        raise TrainloomError(f"{path} is neither a QuartzNet nor a CRNN. See docs/importing.md.")
    weights = rename_weights(state_dict, rules)
    defaults = dataclasses.asdict(PRESETS[preset])
    settings = {"preset": preset, "model": defaults["model"], "features": defaults["features"]}
    return to_saved_model(
        path, settings, weights, _classes(alphabet, len(weights["head.bias"]), path)
    )


def _classes(alphabet: str | None, num_classes: int, path: Path) -> list[str]:
    """The blank's placeholder and the space may be given or left out."""
    if alphabet and os.path.isfile(alphabet):
        alphabet = "".join(read_lines(Path(alphabet), None, "--corpus.encoding"))
    letters = unicodedata.normalize("NFC", alphabet or "")
    letters = letters.partition(" ")[2] if " " in letters[:2] else letters
    if len(letters) != num_classes - 2:
        mismatch = f", and {len(letters)} were given" if alphabet else ""
        raise TrainloomError(
            f"{path} does not hold its alphabet. It has {num_classes - 2} characters after the "
            f"blank and the space{mismatch}. Give it to train --init, with them in order as "
            "--init-alphabet."
        )
    return ["", " ", *letters]
