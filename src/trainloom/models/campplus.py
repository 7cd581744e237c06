"""CAM++ (Wang et al., 2023), a speaker encoder. Parameter names match 3D-Speaker's checkpoints.

Padding is not masked, so the clips of a batch must be equally long.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.ops.batch_norm import batch_norm

MEL_BINS = 80
SEGMENT_FRAMES = 100
DILATIONS = (1, 2, 2)


def _named_sequential(**modules: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(modules))


def _bn_relu(channels: int) -> nn.Sequential:
    return _named_sequential(batchnorm=nn.BatchNorm1d(channels), relu=nn.ReLU())


def _conv2d(
    in_channels: int, out_channels: int, stride: int = 1, kernel_size: int = 3
) -> nn.Conv2d:
    """A convolution over (frequency, time), strided only in frequency."""
    return nn.Conv2d(
        in_channels, out_channels, kernel_size, (stride, 1), kernel_size // 2, bias=False
    )


class _ResidualBlock(nn.Module):
    def __init__(self, planes: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv2d(planes, planes, stride), nn.BatchNorm2d(planes)
        self.conv2, self.bn2 = _conv2d(planes, planes), nn.BatchNorm2d(planes)
        projection = _conv2d(planes, planes, kernel_size=1), nn.BatchNorm2d(planes)
        self.shortcut = nn.Sequential(*(projection if stride > 1 else ()))
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        # A strided 1x1 convolution would do. But PyTorch 2.13's backward pass of one corrupts the
        # heap, if it is channels-last with fewer channels than a SIMD vector has lanes.
        residual = x[:, :, :: self.stride]
        if self.shortcut:
            residual = batch_norm(self.shortcut[1], self.shortcut[0](residual), relu=False)
        return batch_norm(self.bn2, self.conv2(batch_norm(self.bn1, self.conv1(x))), residual)


class _ContextAwareMasking(nn.Module):
    """A convolution, gated by the means of the whole clip and of each frame's segment."""

    def __init__(self, in_channels: int, out_channels: int, dilation: int) -> None:
        super().__init__()
        self.linear_local = nn.Conv1d(
            in_channels, out_channels, 3, 1, dilation, dilation, bias=False
        )
        self.linear1 = nn.Conv1d(in_channels, in_channels // 2, 1)
        self.linear2 = nn.Conv1d(in_channels // 2, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        means = torch.stack([part.mean(2) for part in x.split(SEGMENT_FRAMES, 2)], 2)
        gates = self.linear2(F.relu(self.linear1(means + x.mean(2, keepdim=True)))).sigmoid()
        return self.linear_local(x) * gates.repeat_interleave(SEGMENT_FRAMES, 2)[..., : x.shape[2]]


class _DenseLayer(nn.Module):
    def __init__(self, in_channels: int, growth: int, dilation: int) -> None:
        super().__init__()
        self.nonlinear1, self.nonlinear2 = _bn_relu(in_channels), _bn_relu(4 * growth)
        self.linear1 = nn.Conv1d(in_channels, 4 * growth, 1, bias=False)
        self.cam_layer = _ContextAwareMasking(4 * growth, growth, dilation)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.cam_layer(self.nonlinear2(self.linear1(self.nonlinear1(x))))], 1)


class _StatisticsPooling(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        # The clamp keeps the gradient finite for a channel that is always zero.
        return torch.cat([x.mean(2), x.float().var(2).clamp(min=1e-12).sqrt()], 1)[..., None]


class CamPlusPlus(nn.Module):
    """(batch, frames, 80) filter banks to (batch, embedding_dim) speaker embeddings."""

    def __init__(self, planes: int, growth: int, layers: Sequence[int], embedding_dim: int) -> None:
        super().__init__()
        self.head = _named_sequential(
            conv1=_conv2d(1, planes),
            bn1=nn.BatchNorm2d(planes),
            layer1=nn.Sequential(_ResidualBlock(planes, 2), _ResidualBlock(planes, 1)),
            layer2=nn.Sequential(_ResidualBlock(planes, 2), _ResidualBlock(planes, 1)),
            conv2=_conv2d(planes, planes, 2),
            bn2=nn.BatchNorm2d(planes),
        )
        width = 4 * growth
        first_conv = nn.Conv1d(planes * MEL_BINS // 8, width, 5, 2, 2, bias=False)
        modules: dict[str, nn.Module] = {
            "tdnn": _named_sequential(linear=first_conv, nonlinear=_bn_relu(width))
        }
        for number, (count, dilation) in enumerate(zip(layers, DILATIONS, strict=True), 1):
            dense = (_DenseLayer(width + i * growth, growth, dilation) for i in range(count))
            modules[f"block{number}"] = _named_sequential(
                **{f"tdnnd{n}": layer for n, layer in enumerate(dense, 1)}
            )
            block_width, width = width + count * growth, (width + count * growth) // 2
            transition = nn.Conv1d(block_width, width, 1, bias=False)
            modules[f"transit{number}"] = _named_sequential(
                nonlinear=_bn_relu(block_width), linear=transition
            )
        last_conv = nn.Conv1d(2 * width, embedding_dim, 1, bias=False)
        norm = _named_sequential(batchnorm=nn.BatchNorm1d(embedding_dim, affine=False))
        modules |= {"out_nonlinear": _bn_relu(width), "stats": _StatisticsPooling()}
        self.xvector = _named_sequential(
            **modules, dense=_named_sequential(linear=last_conv, nonlinear=norm)
        )

    @classmethod
    def from_state_dict(cls, weights: Mapping[str, Tensor]) -> "CamPlusPlus":
        """Load a state dict, inferring the sizes. KeyError or RuntimeError if it is no CAM++."""
        layers = [
            len({name.split(".")[2] for name in weights if name.startswith(f"xvector.block{n}.")})
            for n in (1, 2, 3)
        ]
        planes, width, embedding_dim = (
            len(weights[f"{name}.weight"])
            for name in ("head.conv1", "xvector.tdnn.linear", "xvector.dense.linear")
        )
        model = cls(planes, width // 4, layers, embedding_dim)
        model.load_state_dict(weights)
        return model

    def forward(self, features: Tensor) -> Tensor:
        conv1, bn1, layer1, layer2, conv2, bn2 = self.head
        x = conv1(features.transpose(1, 2)[:, None])
        x = batch_norm(bn1, x.contiguous(memory_format=torch.channels_last))  # much faster
        x = batch_norm(bn2, conv2(layer2(layer1(x))))
        return self.xvector(x.flatten(1, 2))[..., 0]
