"""What a recipe supplies. It never subclasses the loop, calls a collective or saves anything."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from torch import Tensor, nn

from trainloom.engine.config import Config
from trainloom.engine.data import Examples, Split
from trainloom.engine.reporter import Reporter, Scores

C = TypeVar("C", bound=Config)

# File name to content: an alphabet, a tokenizer, statistics. Stored in the run and in `model/`.
Assets = Mapping[str, bytes]
# Tensors move to the device. Everything else, NumPy arrays included, stays on the host.
Batch = dict[str, Any]


class Recipe(ABC, Generic[C]):
    """One kind of model and its data. Loader workers get a pickled copy, so keep it light."""

    unit: ClassVar[str] = "examples"  # what `Examples.lengths` and `--batch.length` count
    metric: ClassVar[str] = "loss"  # the validation metric that picks the best checkpoint
    higher_is_better: ClassVar[bool] = False
    # Module paths of input and output layers, which Muon leaves to AdamW.
    outer_modules: ClassVar[tuple[str, ...]] = ()

    def __init__(self, config: C, assets: Assets) -> None:
        self.config, self.assets = config, assets

    @classmethod
    @abstractmethod
    def read(cls, config: C, path: Path, training: bool, reporter: Reporter) -> Examples:
        """Read one data set through the cache. Evaluation data keeps all that can be scored."""

    @classmethod
    def fit(cls, config: C, train: Split) -> Assets:
        """Fit assets to the training data. Called once for a run, never on resuming."""
        return {}

    def check(self, train: Split) -> None:
        """For `--from`: refuse data that the parent's assets cannot represent."""
        return

    def describe(self) -> dict[str, str]:
        """Lines for the start-up summary."""
        return {}

    @abstractmethod
    def build_model(self) -> nn.Module: ...

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """For `--init`: convert weights trained with other `assets` to fit this run's."""
        return weights

    @abstractmethod
    def load(self, split: Split, index: int, rng: np.random.Generator, training: bool) -> Any:
        """One example, ready to collate. Draw augmentation, noise and partners from `rng` alone."""

    @abstractmethod
    def collate(self, items: Sequence[Any]) -> Batch: ...

    @abstractmethod
    def counts(self, batch: Batch) -> dict[str, float]:
        """For each loss term, how many things it sums over. Always the same names."""

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Each term as a sum. The engine divides by its count over the whole global batch."""

    @abstractmethod
    def evaluate(self, model: nn.Module, batch: Batch) -> Sequence[Any]:
        """One small, picklable record for each example of the batch."""

    @abstractmethod
    def score(self, records: Sequence[Any], split: Split) -> Scores:
        """Metrics from the records of the whole split, given in its order."""
