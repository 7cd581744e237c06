"""What a recipe fits to its data before step one: an alphabet, a tokenizer, statistics."""

import json
from collections.abc import Mapping
from typing import TypeVar

import msgspec

from trainloom.errors import TrainloomError

T = TypeVar("T")
Assets = Mapping[str, bytes]  # file name to content. They are stored in the run and in `model/`.


def to_asset(value: object) -> bytes:
    text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
    return text.encode(errors="backslashreplace")  # a folder's name may hold any bytes


def from_asset(assets: Assets, name: str, asset_type: type[T]) -> T:
    try:
        return msgspec.convert(json.loads(assets.get(name, b"")), asset_type)
    except ValueError:
        raise TrainloomError(f"The model's {name} is damaged. Copy it again.") from None
