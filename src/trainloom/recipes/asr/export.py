"""ONNX export: one file, from 16 kHz samples to log probabilities, for any length and batch."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio import features
from trainloom.audio.features import FFT, FULL_SCALE, HOP, MIN_SAMPLES, RATE, LogMel
from trainloom.models.conv_mel import ConvMel
from trainloom.models.onnx import trace
from trainloom.recipes.asr.frames import output_times
from trainloom.recipes.asr.frozen import FrozenEncoder
from trainloom.recipes.asr.recipe import AsrRecipe
from trainloom.storage import files
from trainloom.version import __version__

# Each clip is cut to its length and run separately, so padding never affects a result.
_BATCHED = """
batched (float[batch, samples] audio, int64[batch] lengths)
    => (float[batch, frames, classes] log_probs, int64[batch] frame_counts)
<int64[1] zero = {0}, int64 first = {0}, bool yes = {1}>
{
    batch_shape = Shape(lengths)
    count = Gather(batch_shape, first)
    none = SequenceEmpty<dtype = 1>()
    clips, frame_counts = Loop<body = each (int64 index, bool go, seq(float) before)
        => (bool go_on, seq(float) after, int64 frame_count)
    {
        go_on = Identity(go)
        row = Gather(audio, index)
        length = Gather(lengths, index)
        end = Unsqueeze(length, zero)
        clip = Slice(row, zero, end)
        after = SequenceInsert(before, clip_log_probs)
        clip_shape = Shape(clip_log_probs)
        frame_count = Gather(clip_shape, first)
    }>(count, yes, none)
    longest = ReduceMax(frame_counts)
    log_probs = Loop<body = fill (int64 clip_index, bool more) => (bool still, float[f, c] filled)
    {
        still = Identity(more)
        unpadded = SequenceAt(clips, clip_index)
        unpadded_count = Gather(frame_counts, clip_index)
        pad_count = Sub(longest, unpadded_count)
        pads = Concat<axis = 0>(zero, zero, pad_count, zero)
        filled = Pad(unpadded, pads)
    }>(count, yes)
}
"""


class SingleClipModel(nn.Module):
    """Features and model for one clip, in operations that every ONNX runtime has."""

    def __init__(self, recipe: AsrRecipe, model: nn.Module, as_pcm: bool = True) -> None:
        """With `as_pcm`, a model of raw audio gets it rounded to 16 bits, as in `transcribe`."""
        super().__init__()
        self.model, self.as_pcm = model, as_pcm
        self.config = recipe.config.features
        self.encoder = encoder = recipe.encoder
        if isinstance(encoder, LogMel):
            self.mel = ConvMel(np.diag(encoder.window()), HOP, encoder.filters)
        elif isinstance(encoder, FrozenEncoder):
            self.frozen = dataclasses.replace(encoder, precision="fp32").module

    def forward(self, clip: Tensor) -> Tensor:
        if isinstance(self.encoder, LogMel):
            x = self._log_mel(clip, self.encoder)
        elif not self.as_pcm:
            x = _pad_short(clip)[:, None]
        else:
            pcm = (_pad_short(clip) * FULL_SCALE).round().clamp(-FULL_SCALE, FULL_SCALE - 1)
            x = pcm[:, None] / FULL_SCALE
        if self.config.normalize != "no":
            per_feature = self.config.normalize == "per_feature"
            x = x - (x[0] if per_feature else x[0, 0])
            x = x - (x.mean(0) if per_feature else x.mean())
            squares, count = x.square(), torch.ones_like(x)
            sums = (squares.sum(0), count.sum(0)) if per_feature else (squares.sum(), count.sum())
            x = x / features.std_from_squares(*sums, self.config)
        if isinstance(self.encoder, FrozenEncoder):
            x = self.frozen(x, None)[0].half().float()
        return self.model(x, None).logits.log_softmax(-1)

    def _log_mel(self, clip: Tensor, mel: LogMel) -> Tensor:
        clip = features.levelled(clip, mel.level) if mel.level else clip
        x = _pad_short(clip - features.PREEMPHASIS * F.pad(clip, (1, 0))[:-1])
        x = F.pad(x, (FFT // 2, FFT // 2 - HOP)) if mel.centred else x
        return (self.mel(x) + mel.guard).log().half().float()


def _pad_short(clip: Tensor) -> Tensor:
    return F.pad(clip, (0, MIN_SAMPLES))[: clip.shape[0].clamp(min=MIN_SAMPLES)]  # type: ignore[attr-defined]


def export_onnx(recipe: AsrRecipe, model: nn.Module, out: Path) -> Path:
    out = out / "model.onnx" if out.is_dir() or not out.suffix else out
    single_clip = trace(
        SingleClipModel(recipe, model), {"clip": torch.zeros(RATE)}, ["clip_log_probs"], ["clip"]
    )
    import onnx  # if it is missing, `trace` has already raised with an install hint

    graph = onnx.parser.parse_graph(_BATCHED)
    graph.output[0].type.tensor_type.shape.dim[2].dim_value = len(recipe.alphabet)
    body = next(node for node in graph.node if node.op_type == "Loop").attribute[0].g
    insert_index = [node.op_type for node in body.node].index("SequenceInsert")
    nodes = [*body.node[:insert_index], *single_clip.graph.node, *body.node[insert_index:]]
    body.ClearField("node")
    body.node.extend(nodes)
    body.initializer.extend(single_clip.graph.initializer)
    result = onnx.helper.make_model(
        graph, opset_imports=single_clip.opset_import, ir_version=single_clip.ir_version
    )
    result.producer_name, result.producer_version = "trainloom", __version__
    first_time, frame_seconds = output_times(recipe.config)
    metadata = {
        "alphabet": recipe.alphabet.symbols,
        "sample_rate": RATE,
        "features": dataclasses.asdict(recipe.config.features),
        "first_frame_seconds": first_time,
        "frame_seconds": frame_seconds,
    }
    onnx.helper.set_model_props(result, {key: json.dumps(value) for key, value in metadata.items()})
    files.write_bytes(out, result.SerializeToString())
    return out
