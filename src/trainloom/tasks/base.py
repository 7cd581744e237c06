"""What every task is built from."""

from typing import Any, Generic, TypeVar

from torch import nn

from trainloom.engine.hardware import Hardware
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter

R = TypeVar("R", bound=Recipe[Any])
M = TypeVar("M", bound=nn.Module)


class Task(Generic[R, M]):
    """A trained model, ready for inference."""

    def __init__(self, recipe: R, model: M, hardware: Hardware, reporter: Reporter) -> None:
        self.recipe, self.model, self.hardware, self.reporter = recipe, model, hardware, reporter
        self.device = hardware.device
        self.setup()

    def setup(self) -> None:
        """Called once, to derive attributes from `self.recipe` and `self.model`."""
