"""Matcha-TTS in its published proportions, narrowed to no more weights than `flow-tts` has.

Its decoder also trains on crops, of as many frames as those of `flow-tts`.
"""

import torch.nn.functional as F
from matcha.models.matcha_tts import MatchaTTS
from omegaconf import OmegaConf

from benchmarks.peers.steps import load_job, padded, train


def matcha(symbols, bins, eighths):
    """At 32 eighths it is the published model, of 18 million weights."""
    narrow, wide = 16 * round(6 * eighths / 16), 8 * eighths
    text = {"n_feats": bins, "n_channels": narrow, "filter_channels": 24 * eighths, "n_heads": 2}
    text |= {"n_layers": 6, "kernel_size": 3, "p_dropout": 0.1, "prenet": True}
    durations = {"filter_channels_dp": wide, "kernel_size": 3, "p_dropout": 0.1}
    encoder = {"encoder_type": "RoPE Encoder", "encoder_params": text}
    encoder["duration_predictor_params"] = durations
    decoder = {"channels": [wide, wide], "attention_head_dim": 8 * round(eighths / 4)}
    decoder |= {"num_heads": 2, "act_fn": "snakebeta"}
    parts = map(OmegaConf.create, (encoder, decoder, {"solver": "euler"}))
    return MatchaTTS(symbols, 1, 64, bins, *parts, {"mel_mean": 0.0, "mel_std": 1.0}, None)


def num_weights(model):
    return sum(weight.numel() for weight in model.parameters())


job, variant = load_job()
batch, device = job["batch"], job["device"]
tokens = padded(batch["tokens"].to(device), batch["token_counts"])
mels, frames = padded(batch["mels"].to(device), batch["frame_counts"])
mels = F.pad(mels.mT, (0, -mels.shape[1] % 4)).contiguous()
crop_frames = len(batch["cropped"]) // len(mels) // 4 * 4
models = [matcha(job["symbols"], mels.shape[1], eighths) for eighths in range(6, 15)]
model = [candidate for candidate in models if num_weights(candidate) <= job["weights"]][-1]
del models
print(f"Matcha-TTS has {num_weights(model):,} weights, against our {job['weights']:,}.")
if variant == "compiled":
    model.encoder.compile(dynamic=False)
    model.decoder.estimator.compile(dynamic=False)
train(model, lambda: sum(model(*tokens, mels, frames, out_size=crop_frames)[:3]), job)
