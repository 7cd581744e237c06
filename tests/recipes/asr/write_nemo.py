"""Run in NeMo's own environment: save a random QuartzNet, and its outputs for some clips."""

import sys
from pathlib import Path

import soundfile
import torch

from benchmarks.peers.steps.nemo import quartznet

folder, repeats, clips = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
torch.manual_seed(0)
model = quartznet(["a", "b", " ", "c", "'"], repeats)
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
texts = [hypothesis.text for hypothesis in model.transcribe(clips)]
outputs = [
    clip_log_probs[:length] for clip_log_probs, length in zip(log_probs, lengths, strict=True)
]
torch.save({"log_probs": outputs, "texts": texts}, folder / "expected.pt")
