"""Tracing a module into ONNX."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from trainloom.errors import TrainloomError, import_optional

if TYPE_CHECKING:
    import onnx

OPSET = 18
MAX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph


def trace(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    dynamic: Sequence[str],
    axis: int | Mapping[str, Sequence[int]] = 0,
) -> "onnx.ModelProto":
    """The inputs and outputs named in `dynamic` may have any length along `axis`, or their own."""
    onnx = import_optional("onnx", "Exporting")
    if (size := sum(x.nbytes for x in module.state_dict().values())) > MAX_BYTES:
        raise TrainloomError(f"The model has {size / 1e9:.1f} GB, and one ONNX file holds 2 GB.")
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.cpu().eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={x: [axis] if isinstance(axis, int) else [*axis[x]] for x in dynamic},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())
