"""Run in NeMo's own environment: save a random QuartzNet, and what NeMo makes of some clips."""

import sys
from pathlib import Path

import soundfile
import torch
from nemo.collections.asr.models import EncDecCTCModel
from omegaconf import OmegaConf

folder, repeats, clips = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
labels = ["a", "b", " ", "c", "'"]


def block(filters, kernel, repeat=1, stride=1, dilation=1, separable=True):
    sizes = {"filters": filters, "kernel": [kernel], "stride": [stride], "dilation": [dilation]}
    return sizes | {
        "repeat": repeat,
        "dropout": 0.0,
        "residual": repeat > 1,
        "separable": separable,
    }


stages = [(256, 33), (256, 39), (512, 51), (512, 63), (512, 75)]
middle = [block(*stage, repeat=5) for stage in stages for _ in range(repeats)]
blocks = [
    block(256, 33, stride=2),
    *middle,
    block(512, 87, dilation=2),
    block(1024, 1, separable=False),
]
modules = "nemo.collections.asr.modules."
config = {
    "sample_rate": 16000,
    "labels": labels,
    "preprocessor": {
        "_target_": modules + "AudioToMelSpectrogramPreprocessor",
        "features": 64,
        "n_fft": 512,
    },
    "encoder": {
        "_target_": modules + "ConvASREncoder",
        "feat_in": 64,
        "activation": "relu",
        "jasper": blocks,
    },
    "decoder": {
        "_target_": modules + "ConvASRDecoder",
        "feat_in": 1024,
        "num_classes": 5,
        "vocabulary": labels,
    },
}
torch.manual_seed(0)
model = EncDecCTCModel(OmegaConf.create(config))
sounds = [torch.from_numpy(soundfile.read(clip, dtype="float32")[0]) for clip in clips]
batch = {
    "input_signal": torch.nn.utils.rnn.pad_sequence(sounds, batch_first=True),
    "input_signal_length": torch.tensor([len(sound) for sound in sounds]),
}
with torch.no_grad():
    for module in model.modules():  # real statistics, so that the output depends on the input
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = 1.0
            module.weight.uniform_(0.4, 0.8)
            module.bias.uniform_(0.3, 0.9)
    model.train()(**batch)
    log_probs, lengths, _ = model.eval()(**batch)
model.save_to(str(folder / "model.nemo"))
texts = [one.text for one in model.transcribe(clips)]
outputs = [own[:length] for own, length in zip(log_probs, lengths, strict=True)]
torch.save({"log_probs": outputs, "texts": texts}, folder / "expected.pt")
