"""QuartzNet 5x5 from stock `nn.Conv1d` layers: the peer for speed, and the oracle for tests."""

import torch
from torch import nn

STAGES = ((33, 256), (39, 256), (51, 512), (63, 512), (75, 512))


def separable(in_channels, out_channels, kernel_size, stride=1, dilation=1):
    padding = dilation * (kernel_size - 1) // 2
    depthwise = nn.Conv1d(
        in_channels, in_channels, kernel_size, stride, padding, dilation, in_channels, bias=False
    )
    return [depthwise, *pointwise(in_channels, out_channels)]


def pointwise(in_channels, out_channels):
    return [
        nn.Conv1d(in_channels, out_channels, 1, bias=False),
        nn.BatchNorm1d(out_channels, eps=1e-3),
    ]


class Block(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size):
        super().__init__()
        layers = separable(in_channels, out_channels, kernel_size)
        for _ in range(4):
            layers += [nn.ReLU(inplace=True), *separable(out_channels, out_channels, kernel_size)]
        self.units = nn.Sequential(*layers)
        self.residual = nn.Sequential(*pointwise(in_channels, out_channels))

    def forward(self, x):
        return torch.relu_(self.units(x) + self.residual(x))


class PlainQuartzNet(nn.Module):
    """(clips, 64, frames) to (clips, symbols, outputs). It skips masking, which saves it time."""

    def __init__(self, num_symbols=29):
        super().__init__()
        self.stem = nn.Sequential(*separable(64, 256, 33, stride=2), nn.ReLU(inplace=True))
        widths = [256, *(width for _, width in STAGES)]
        self.blocks = nn.Sequential(
            *(Block(widths[i], width, kernel_size) for i, (kernel_size, width) in enumerate(STAGES))
        )
        self.top = nn.Sequential(
            *separable(512, 512, 87, dilation=2),
            nn.ReLU(inplace=True),
            *pointwise(512, 1024),
            nn.ReLU(inplace=True),
            nn.Conv1d(1024, num_symbols, 1),
        )

    def forward(self, x):
        return self.top(self.blocks(self.stem(x)))

    def copy_weights(self, source):
        """Load the weights of Trainloom's QuartzNet, listing its layers in this model's order."""
        layers = [source.stem]
        for block in source.blocks:
            for depthwise, mix in zip(block.depthwise, block.mix, strict=True):
                layers += [depthwise, mix]
            layers.append(block.residual)
        weights = nn.ModuleList([*layers, source.dilated, source.wide, source.head]).state_dict()
        self.load_state_dict(dict(zip(self.state_dict(), weights.values(), strict=True)))
