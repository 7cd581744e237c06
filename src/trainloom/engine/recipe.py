"""What a recipe supplies. It never subclasses the loop, calls a collective or saves anything."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from trainloom.engine.data.assets import Assets
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import C, Reader
from trainloom.engine.hardware import Hardware
from trainloom.engine.reporter import Findings, Reporter, Scores

# Tensors move to the device. Everything else, NumPy arrays included, stays on the host.
# The engine adds "step", counting from 0, to a training batch.
Batch = dict[str, Any]
DEFAULT_BLOCK_LISTS = ("blocks",)


class Calibration(NamedTuple):
    assets: Assets  # more files for `model/`
    metrics: Mapping[str, float]  # the validation scores that they change


class Recipe(Reader[C]):
    """A model and its data. Loader workers get a pickled copy, so keep it light."""

    metric: str = "loss"  # the validation metric that picks the best checkpoint
    higher_is_better: ClassVar[bool] = False
    # Module paths of input and output layers, which Muon leaves to AdamW.
    outer_modules: Sequence[str] = ()
    # The module lists whose children are the units of sharding, recomputing and compiling. Each is
    # an attribute name or the end of a module path, as "layers" or "encoder.layer".
    block_lists: Sequence[str] = DEFAULT_BLOCK_LISTS
    # The module that --init loads from another recipe's model.
    encoder_module: ClassVar[str | None] = "encoder"
    # Other recipes whose models `adapt` converts, so that --init takes them whole.
    adapts_recipes: ClassVar[tuple[str, ...]] = ()
    # Assets that only training needs. They stay in the run, and out of `model/`.
    training_assets: ClassVar[tuple[str, ...]] = ()
    # Whether the --init model is validated before step one, as the score to beat.
    scores_its_start: ClassVar[bool] = False
    # For the model card: the Hub's name of the task, and a command that uses the model.
    task: ClassVar[str] = ""
    usage: ClassVar[str] = "trainloom eval MODEL DATA --recipe {recipe}"

    def __init__(self, config: C, assets: Assets) -> None:
        self.config, self.assets = config, assets

    @classmethod
    def num_rounds(cls, config: C) -> int:
        """Further runs to train after this one, each with --init the best model so far."""
        return 0

    def extended_assets(self, train: Split, reporter: Reporter) -> Assets:
        """For `--from` with other data: the parent's assets, with what `train` adds to them.

        New letters, speakers or labels come after the old ones, so that tensors only gain rows.
        """
        return self.assets

    def better_start(self) -> Sequence[str]:
        """For the report: the flags of a pretrained start, if this run should have had one."""
        return ()

    def check_fork(self, train: Split) -> None:
        """For `--from`: refuse data that those assets cannot represent."""
        return

    def warm_up(self, reporter: Reporter) -> None:
        """Load what evaluation needs besides the assets, so that errors show before step one."""
        return

    def describe(self) -> dict[str, str]:
        """Lines for the start-up summary."""
        return {}

    @abstractmethod
    def build_model(self) -> nn.Module: ...

    def restored(self, weights: Mapping[str, Tensor]) -> nn.Module:
        """A model with this state dict, for inference. A large one can skip initialisation."""
        model = self.build_model()
        model.load_state_dict({self.current_name(name): w for name, w in weights.items()})
        return model

    def current_name(self, name: str) -> str:
        """Of a tensor or a module that an earlier version of the recipe named otherwise."""
        return name

    def largest(self, split: Split) -> int:
        """The example that takes the most memory, among the longest."""
        return int(split.lengths.argmax())

    def frozen(self) -> Sequence[str]:
        """The module paths to freeze."""
        return self.config.freeze

    def optimizer_group(self, name: str, weight: Tensor) -> tuple[float, bool]:
        """A parameter's factor on the learning rate, and whether it has weight decay."""
        return 1, weight.ndim > 1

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

    def calibrate(
        self, model: nn.Module, split: Split, hardware: Hardware, reporter: Reporter
    ) -> Calibration:
        """Tune inference on the validation split, once training has ended. One rank does it."""
        return Calibration({}, {})

    def calibration_seconds(self, split: Split) -> float:
        """About how long `calibrate` takes, for a budget to leave room."""
        return 0.0

    def illustrate(self, model: nn.Module, split: Split, hardware: Hardware) -> Mapping[str, bytes]:
        """Files, such as audio and images, that a validation saves. One rank makes them."""
        return {}

    def plot(self, records: Sequence[Any], split: Split) -> Mapping[str, bytes]:
        """More such files, where the records are enough to make them."""
        return {}

    def explain(self, records: Sequence[Any], split: Split) -> Findings:
        """What `eval` reports besides the metrics."""
        return Findings()


class ContrastiveRecipe(Recipe[C]):
    """A recipe whose loss compares the examples of the global batch with each other."""

    @abstractmethod
    def represent(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """All that the loss needs, as tensors with a row for each example.

        Their names, types and other dimensions must be the same for every batch.
        """

    @abstractmethod
    def contrast(self, representations: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each loss term as a sum, from the rows of the whole global batch in any order."""

    def loss(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        return self.contrast(self.represent(model, batch))
