"""What a run fixes about its encoder before step one."""

from typing import Annotated, Any

import msgspec

from trainloom.engine.config.schema import Width
from trainloom.engine.data.assets import Assets, Count, from_asset
from trainloom.recipes.shared.encoders.config import Pooling

DETAILS = "encoder.json"


class Dense(msgspec.Struct, frozen=True):
    """A layer after a sentence-transformers model's pooling."""

    in_features: Width
    out_features: Width
    bias: bool = True
    activation_function: str = "torch.nn.modules.activation.Tanh"


class Details(msgspec.Struct, frozen=True):
    network: dict[str, Any]  # transformers' config
    max_tokens: Annotated[int, msgspec.Meta(ge=3, le=2**20)]  # with [CLS] and [SEP]
    pooling: Pooling = "mean"
    projection: tuple[Dense, ...] = ()
    tuned_ids: tuple[Count, ...] = ()  # the tokens of the training data, whose embeddings train
    parent: str | None = None  # what --init named
    labels: tuple[str, ...] = ()
    multi_label: bool = False

    @classmethod
    def of(cls, assets: Assets) -> "Details":
        return from_asset(assets, DETAILS, cls)
