"""A gated-conv recogniser of the tone language, with weights that are computed and not trained.

An output frame is a character if the mel bin of its pitch is loud in all four of its input frames,
and else blank. A tone lasts ten input frames and the gap after it four, so each tone gives at least
one character, and each gap at least one blank.
"""

import numpy as np
import torch

from tests.support import PITCHES, tones, train
from trainloom import override
from trainloom.engine.runs.saved_model import write_model
from trainloom.recipes.asr.config import PRESETS
from trainloom.recipes.asr.frames import STRIDE
from trainloom.recipes.asr.gated_conv import PATCH, PATCH_CHANNELS, PATCH_STRIDE
from trainloom.recipes.asr.recipe import AsrRecipe
from trainloom.text.alphabet import BLANK, Alphabet

HEADROOM = 3.5  # a bin is loud down to this far below a clean tone, in log energy
LOGIT_SCALE = 40  # low enough that a confidence does not round to 1
# Fine-tuning leaves the transcripts as they are if only the head, with its large weights, can move.
ALL_BUT_THE_HEAD = "stem,blocks,feedback"


@torch.no_grad()
def construct(recipe):
    """Hidden channel i is the cost of class i. The blocks stay the identity that they start as."""
    model = recipe.build_model()
    filters, mix, head = model.stem.filters, model.stem.mix, model.head
    for weight in (*model.stem.parameters(), head.weight):
        weight.zero_()
    mix.bias[BLANK] = 1
    for number, character in enumerate(PITCHES):
        log_mels = recipe.encoder(np.float32(tones(character))).max(0)
        patch, offset = divmod(int(log_mels.argmax()), PATCH_STRIDE)
        for frame in range(STRIDE):
            # After the ReLU, this channel is how far the frame falls short of being loud.
            channel, row = number * STRIDE + frame, (PATCH - STRIDE) // 2 + frame
            filters.weight[channel, row * PATCH + offset] = -1
            filters.bias[channel] = float(log_mels.max()) - HEADROOM
            mix.weight[recipe.alphabet.ids[character], patch * PATCH_CHANNELS + channel] = 1
    head.weight.fill_diagonal_(-LOGIT_SCALE)
    # Too small to matter, but different for each class, so that a test can tell the rows apart.
    for weight in (head.bias, model.feedback.weight):
        weight.copy_(torch.linspace(0, 1e-4, weight.numel()).view_as(weight))
    return model


def make_run(corpus, folder):
    """A finished run that starts from those weights, with too low a learning rate to move them."""
    settings = {"recipe": "asr", "preset": "tiny", "features.normalize": "no"}
    recipe = AsrRecipe(
        override(PRESETS["tiny"], settings), Alphabet.fit(["".join(PITCHES)]).to_assets()
    )
    write_model(folder / "constructed", recipe, construct(recipe).state_dict())
    flags = "--init", folder / "constructed", "--features.normalize", "no"
    flags += "--optim.lr", 1e-12, "--optim.ema-decay", 0.9
    flags += "--checkpoint.every-steps", 1, "--checkpoint.keep", 5
    return train("asr", corpus, folder / "run", 5, *flags)
