"""QuartzNet 5x5 training throughput on 8 clips of 10 s, against plain `nn.Conv1d` code.

Both sides take the same weights and batch, and do forward, CTC, backward and a fused SGD step.
"""

import argparse
import statistics

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.common import machine, race, ratio
from benchmarks.peers.plain_quartznet import PlainQuartzNet
from trainloom.engine.config.schema import HardwareConfig
from trainloom.engine.hardware import set_up
from trainloom.ops.ctc import ctc_loss
from trainloom.recipes.asr.config import PRESETS
from trainloom.recipes.asr.quartznet import QuartzNet

CLIPS, FRAMES, LABELS = 8, 1000, 120


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="auto")
    hardware = set_up(HardwareConfig(precision=parser.parse_args().precision))
    torch.manual_seed(0)
    model, plain = QuartzNet(PRESETS["quartznet5x5"], 29), PlainQuartzNet()
    plain.copy_weights(model)
    x = torch.randn(CLIPS, FRAMES, 64).to(hardware.device)
    labels = torch.randint(1, 29, (CLIPS, LABELS))
    channels_first, targets = x.mT.contiguous(), labels.to(hardware.device)

    def trainloom_loss():
        logits, packing, _ = model(x.flatten(0, 1), np.full(CLIPS, FRAMES))
        return ctc_loss(logits, packing, list(labels.numpy())).sum()

    def plain_loss():
        log_probs = plain(channels_first).permute(2, 0, 1).float().log_softmax(-1)
        sizes = [FRAMES // 2] * CLIPS, [LABELS] * CLIPS
        return F.ctc_loss(log_probs, targets, *sizes, reduction="sum")

    def make_step(name, network, compute_loss):
        network.to(hardware.device)
        optimizer = torch.optim.SGD(network.parameters(), 1e-5, momentum=0.9, fused=True)
        print(f"first loss, {name}: {compute_loss().item():.2f}")

        def step():
            with hardware.autocast():
                loss = compute_loss() / CLIPS
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            hardware.wait()

        return step

    sides = {"trainloom": (model, trainloom_loss), "plain": (plain, plain_loss)}
    times = race({name: make_step(name, *side) for name, side in sides.items()}, rounds=7)
    print(f"{machine()}; {hardware}")
    for name, seconds in times.items():
        print(f"{name}: {CLIPS * FRAMES / 100 / statistics.median(seconds):.1f} audio-s/s")
    low, median, high = ratio(times["plain"], times["trainloom"])
    print(f"ratio {median:.2f} (quartiles {low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
