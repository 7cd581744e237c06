"""Our CPU kernels, in place of the dropout and GELU layers of transformers' models."""

from torch import Tensor, nn
from transformers.activations import GELUActivation

from trainloom.ops.activations import gelu
from trainloom.ops.dropout import apply_dropout


def use_in(network: nn.Module) -> None:
    for module in list(network.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Dropout:
                setattr(module, name, _Dropout(child.p))
            elif type(child) is GELUActivation:
                setattr(module, name, _Gelu())


class _Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return apply_dropout(x, self.p) if self.training and self.p else x


class _Gelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return gelu(x.flatten(0, -2)).view(x.shape)
