"""Reading and writing safetensors files."""

import os
import re
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from trainloom.engine.files import Damaged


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
        raise Damaged(f"{path} is missing or damaged. Copy it again.") from None
