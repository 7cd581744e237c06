"""Reading and writing safetensors files."""

import os
import pickle
import re
from pathlib import Path
from typing import IO

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from trainloom.errors import TrainloomError
from trainloom.storage.files import CorruptFile


def save(tensors: dict[str, Tensor], path: Path) -> None:
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.torch.save_file(tensors, path)
    except safetensors.SafetensorError as error:
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
        raise
    path.chmod(mode)  # safetensors ignores the umask and lets only the owner read


def load(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except (FileNotFoundError, safetensors.SafetensorError):
        raise CorruptFile(f"{path} is missing or damaged. Copy it again.") from None


def load_state_dict(file: Path | IO[bytes], path: Path) -> dict[str, Tensor]:
    """Another toolkit's PyTorch file, read without running any of it."""
    try:
        stored = torch.load(file, "cpu", weights_only=True)
    except FileNotFoundError:
        raise TrainloomError(f"{path} does not exist. Check the path.") from None
    except pickle.UnpicklingError:
        raise TrainloomError(
            f"{path} holds more than tensors, and loading it could run code. "
            "Where you trust it, save its state_dict alone."
        ) from None
    except Exception:  # a damaged archive can raise nearly anything
        raise TrainloomError(f"{path} is damaged, or is not PyTorch's. Copy it again.") from None
    stored = stored.get("state_dict", stored) if isinstance(stored, dict) else None
    if not (isinstance(stored, dict) and stored and all(map(torch.is_tensor, stored.values()))):
        raise TrainloomError(f"{path} has no state_dict. Give a checkpoint of a model.")
    return {str(name).removeprefix("module."): tensor for name, tensor in stored.items()}
