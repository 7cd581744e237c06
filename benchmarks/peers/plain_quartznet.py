"""QuartzNet 5x5 from stock `nn.Conv1d` layers: the peer for speed, and the oracle for tests."""

import torch
from torch import nn

STAGES = ((33, 256), (39, 256), (51, 512), (63, 512), (75, 512))


def separable(inputs, outputs, taps, stride=1, dilation=1):
    padding = dilation * (taps - 1) // 2
    depthwise = nn.Conv1d(inputs, inputs, taps, stride, padding, dilation, inputs, bias=False)
    return [depthwise, *pointwise(inputs, outputs)]


def pointwise(inputs, outputs):
    return [nn.Conv1d(inputs, outputs, 1, bias=False), nn.BatchNorm1d(outputs, eps=1e-3)]


class Block(nn.Module):
    def __init__(self, inputs, outputs, taps):
        super().__init__()
        layers = separable(inputs, outputs, taps)
        for _ in range(4):
            layers += [nn.ReLU(inplace=True), *separable(outputs, outputs, taps)]
        self.units = nn.Sequential(*layers)
        self.residual = nn.Sequential(*pointwise(inputs, outputs))

    def forward(self, x):
        return torch.relu_(self.units(x) + self.residual(x))


class PlainQuartzNet(nn.Module):
    """(clips, 64, frames) to (clips, 29, outputs). It does no masking, which favours its speed."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(*separable(64, 256, 33, stride=2), nn.ReLU(inplace=True))
        widths = [256, *(width for _, width in STAGES)]
        self.blocks = nn.Sequential(
            *(Block(widths[i], width, taps) for i, (taps, width) in enumerate(STAGES))
        )
        self.top = nn.Sequential(
            *separable(512, 512, 87, dilation=2),
            nn.ReLU(inplace=True),
            *pointwise(512, 1024),
            nn.ReLU(inplace=True),
            nn.Conv1d(1024, 29, 1),
        )

    def forward(self, x):
        return self.top(self.blocks(self.stem(x)))

    def copy_weights(self, ours):
        """Take the weights of Trainloom's QuartzNet, whose layers are listed here in our order."""
        layers = [ours.stem]
        for block in ours.blocks:
            for depthwise, mix in zip(block.depthwise, block.mix, strict=True):
                layers += [depthwise, mix]
            layers.append(block.residual)
        theirs = nn.ModuleList([*layers, ours.dilated, ours.wide, ours.head]).state_dict()
        self.load_state_dict(dict(zip(self.state_dict(), theirs.values(), strict=True)))
