"""What a recipe fits to its data before step one: an alphabet, a tokenizer, statistics."""

import json
from collections.abc import Mapping
from typing import Annotated, TypeVar

import msgspec

from trainloom.errors import TrainloomError

T = TypeVar("T")
Assets = Mapping[str, bytes]  # file name to content. They are stored in the run and in `model/`.
# For the fields of an asset. Both are far wider than what data gives, and exclude NaN.
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
Statistic = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]


class StoredAssets(dict[str, bytes]):
    """Those of a run or a model, where one that is absent has been lost."""

    def __missing__(self, name: str) -> bytes:
        raise TrainloomError(f"The model's {name} is missing. Copy its whole folder again.")


def to_asset(value: object) -> bytes:
    text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
    return text.encode(errors="backslashreplace")  # a folder's name may hold any bytes


def from_asset(assets: Assets, name: str, asset_type: type[T]) -> T:
    try:
        value = json.loads(assets.get(name, b""))
        return msgspec.convert(None if value == [] else value, asset_type)  # no list is empty
    except (ValueError, RecursionError):
        raise TrainloomError(f"The model's {name} is damaged. Copy it again.") from None
