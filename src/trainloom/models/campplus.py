"""CAM++ (Wang et al., 2023), a speaker encoder. Its tensors have the names of 3D-Speaker's files.

Nothing is masked, so the clips of a batch must be equally long.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.ops.batch_norm import batch_norm

BINS, SEGMENT = 80, 100
DILATIONS = (1, 2, 2)


def _chain(**parts: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(parts))


def _nonlinear(channels: int) -> nn.Sequential:
    return _chain(batchnorm=nn.BatchNorm1d(channels), relu=nn.ReLU())


def _square(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Conv2d:
    """Over (frequency, time), striding in frequency alone."""
    return nn.Conv2d(inputs, outputs, size, (stride, 1), size // 2, bias=False)


class _Residual(nn.Module):
    def __init__(self, planes: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _square(planes, planes, stride), nn.BatchNorm2d(planes)
        self.conv2, self.bn2 = _square(planes, planes), nn.BatchNorm2d(planes)
        mixing = _square(planes, planes, size=1), nn.BatchNorm2d(planes)
        self.shortcut, self.stride = nn.Sequential(*(mixing if stride > 1 else ())), stride

    def forward(self, x: Tensor) -> Tensor:
        # A strided 1x1 convolution would do. But PyTorch 2.13's backward pass of one corrupts the
        # heap, if it is channels-last with fewer channels than a vector has lanes.
        skipped = x[:, :, :: self.stride]
        if self.shortcut:
            skipped = batch_norm(self.shortcut[1], self.shortcut[0](skipped), relu=False)
        return batch_norm(self.bn2, self.conv2(batch_norm(self.bn1, self.conv1(x))), skipped)


class _Masking(nn.Module):
    """A convolution, gated by the means of the whole clip and of each frame's segment."""

    def __init__(self, inputs: int, outputs: int, dilation: int) -> None:
        super().__init__()
        self.linear_local = nn.Conv1d(inputs, outputs, 3, 1, dilation, dilation, bias=False)
        self.linear1 = nn.Conv1d(inputs, inputs // 2, 1)
        self.linear2 = nn.Conv1d(inputs // 2, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        means = torch.stack([part.mean(2) for part in x.split(SEGMENT, 2)], 2)
        gates = self.linear2(F.relu(self.linear1(means + x.mean(2, keepdim=True)))).sigmoid()
        return self.linear_local(x) * gates.repeat_interleave(SEGMENT, 2)[..., : x.shape[2]]


class _Dense(nn.Module):
    def __init__(self, inputs: int, growth: int, dilation: int) -> None:
        super().__init__()
        self.nonlinear1, self.nonlinear2 = _nonlinear(inputs), _nonlinear(4 * growth)
        self.linear1 = nn.Conv1d(inputs, 4 * growth, 1, bias=False)
        self.cam_layer = _Masking(4 * growth, growth, dilation)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.cam_layer(self.nonlinear2(self.linear1(self.nonlinear1(x))))], 1)


class _Statistics(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        # The floor keeps the gradient of a channel that never fires finite.
        return torch.cat([x.mean(2), x.float().var(2).clamp(min=1e-12).sqrt()], 1)[..., None]


class CamPlusPlus(nn.Module):
    """(batch, frames, 80) filter banks to (batch, embedding)."""

    def __init__(self, planes: int, growth: int, layers: Sequence[int], embedding: int) -> None:
        super().__init__()
        self.head = _chain(
            conv1=_square(1, planes),
            bn1=nn.BatchNorm2d(planes),
            layer1=nn.Sequential(_Residual(planes, 2), _Residual(planes, 1)),
            layer2=nn.Sequential(_Residual(planes, 2), _Residual(planes, 1)),
            conv2=_square(planes, planes, 2),
            bn2=nn.BatchNorm2d(planes),
        )
        width = 4 * growth
        first = nn.Conv1d(planes * BINS // 8, width, 5, 2, 2, bias=False)
        parts: dict[str, nn.Module] = {"tdnn": _chain(linear=first, nonlinear=_nonlinear(width))}
        for number, (count, dilation) in enumerate(zip(layers, DILATIONS, strict=True), 1):
            dense = (_Dense(width + at * growth, growth, dilation) for at in range(count))
            parts[f"block{number}"] = _chain(**{f"tdnnd{n}": one for n, one in enumerate(dense, 1)})
            wide, width = width + count * growth, (width + count * growth) // 2
            halve = nn.Conv1d(wide, width, 1, bias=False)
            parts[f"transit{number}"] = _chain(nonlinear=_nonlinear(wide), linear=halve)
        last = nn.Conv1d(2 * width, embedding, 1, bias=False)
        norm = _chain(batchnorm=nn.BatchNorm1d(embedding, affine=False))
        parts |= {"out_nonlinear": _nonlinear(width), "stats": _Statistics()}
        self.xvector = _chain(**parts, dense=_chain(linear=last, nonlinear=norm))

    @classmethod
    def holding(cls, weights: Mapping[str, Tensor]) -> "CamPlusPlus":
        """Of whatever size they are. Raises KeyError or RuntimeError if they are not a CAM++."""
        layers = [
            len({name.split(".")[2] for name in weights if name.startswith(f"xvector.block{n}.")})
            for n in (1, 2, 3)
        ]
        planes, width, embedding = (
            len(weights[f"{name}.weight"])
            for name in ("head.conv1", "xvector.tdnn.linear", "xvector.dense.linear")
        )
        model = cls(planes, width // 4, layers, embedding)
        model.load_state_dict(weights)
        return model

    def forward(self, features: Tensor) -> Tensor:
        conv1, bn1, layer1, layer2, conv2, bn2 = self.head
        x = conv1(features.transpose(1, 2)[:, None])
        x = batch_norm(bn1, x.contiguous(memory_format=torch.channels_last))  # much the faster
        x = batch_norm(bn2, conv2(layer2(layer1(x))))
        return self.xvector(x.flatten(1, 2))[..., 0]
