"""QuartzNet 5x5 from stock `nn.Conv1d` layers, on ready features."""

import torch
import torch.nn.functional as F

from benchmarks.peers.plain_quartznet import PlainQuartzNet
from benchmarks.peers.steps import load_job, padded, train

job, variant = load_job()
batch, device = job["batch"], job["device"]
features, lengths = padded(batch["features"].to(device), batch["lengths"])
features, output_lengths = features.mT.contiguous(), (lengths + 1) // 2
targets, target_lengths = padded(torch.cat(batch["labels"]).to(device), batch["label_counts"])
model = PlainQuartzNet(job["symbols"])
if variant == "compiled":
    model.compile(dynamic=False)


def loss():
    log_probs = model(features).permute(2, 0, 1).float().log_softmax(-1)
    return F.ctc_loss(log_probs, targets, output_lengths, target_lengths, zero_infinity=True)


train(model, loss, job)
