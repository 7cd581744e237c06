"""Export for sherpa-onnx, whose Omnilingual loader takes any graph from samples to CTC scores."""

import logging
from pathlib import Path

import torch
from torch import Tensor, nn

from trainloom.audio.features import RATE
from trainloom.errors import import_optional
from trainloom.models.onnx import trace
from trainloom.recipes.asr.export import SingleClipModel
from trainloom.recipes.asr.frames import output_times
from trainloom.recipes.asr.recipe import AsrRecipe
from trainloom.storage import files

FRAME_SECONDS = 0.02  # which the runtime assumes for its timestamps
# The runtime scales each clip to unit variance. The graph takes it back to that of speech.
SPEECH_RMS = 0.05


class _Graph(nn.Module):
    def __init__(self, recipe: AsrRecipe, model: nn.Module) -> None:
        super().__init__()
        self.clip_model = SingleClipModel(recipe, model, as_pcm=False)
        self.repeats = round(output_times(recipe.config)[1] / FRAME_SECONDS)

    def forward(self, samples: Tensor) -> Tensor:
        """(1, samples) to (1, frames, classes). Greedy CTC merges the repeated frames."""
        log_probs = self.clip_model(samples[0] * SPEECH_RMS)
        return torch.stack([log_probs] * self.repeats, 1).flatten(0, 1)[None]


def export_sherpa(recipe: AsrRecipe, model: nn.Module, out: Path) -> Path:
    quantization = import_optional("onnxruntime.quantization", "This format", "onnxruntime")
    graph = trace(
        _Graph(recipe, model),
        {"samples": torch.zeros(1, RATE)},
        ["log_probs"],
        ["samples", "log_probs"],
        axis=1,
    )
    graph.graph.output[0].type.tensor_type.shape.dim[2].dim_value = len(recipe.alphabet)
    symbols = ["<blk>", *(symbol.replace(" ", "▁") for symbol in recipe.alphabet.symbols[1:])]
    tokens = "".join(f"{symbol} {label}\n" for label, symbol in enumerate(symbols))
    files.write_bytes(out / "tokens.txt", tokens.encode())
    files.write_bytes(out / "model.onnx", graph.SerializeToString())
    # Mel energies span many orders of magnitude, and eight bits would lose the quiet ones.
    features = [node.name for node in graph.graph.node if "/mel" in node.name]
    logging.disable(logging.WARNING)  # its advice to preprocess the graph
    try:
        quantization.quantize_dynamic(
            out / "model.onnx", out / "model.int8.onnx", ["MatMul"], True, nodes_to_exclude=features
        )
    finally:
        logging.disable(logging.NOTSET)
    return out
