"""A recipe unlike asr, for testing the engine: two loss terms, padding, noise and a partner.

Its data set is a text file with one number a line.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from tests.support import RecordingReporter
from trainloom.engine import loop
from trainloom.engine.config.schema import (
    BatchConfig,
    Config,
    HardwareConfig,
    LogConfig,
    OptimConfig,
)
from trainloom.engine.data.examples import Examples
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Scores
from trainloom.engine.runs.run import Run
from trainloom.engine.start.initial_weights import open_initial
from trainloom.engine.start.resolve import resolve
from trainloom.storage.cache import digest


@dataclass(frozen=True)
class ToyModelConfig:
    width: int = 7
    dropout: float = 0.0
    norm: bool = False


@dataclass(frozen=True)
class ToyConfig(Config):
    model_sections = ("model",)
    model: ToyModelConfig = ToyModelConfig()


PRESETS = {
    "small": ToyConfig(
        steps=12,
        batch=BatchConfig(size=6),
        optim=OptimConfig(lr=0.02, weight_decay=0.01),
        log=LogConfig(every_steps=4),
        hardware=HardwareConfig(device="cpu", precision="fp32"),
    )
}


class Numbers(Examples):
    def __init__(self, path):
        self.path, self.values = path, [float(line) for line in path.read_bytes().split()]
        self.digests = self.groups = np.array([digest(v) for v in self.values], np.uint64)
        self.lengths = (2 + self.digests % 5).astype(np.float32)

    def __getitem__(self, index):
        return self.values[index], int(self.lengths[index])

    def name(self, index):
        return f"{self.path.name}:{index + 1}"


class Model(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config.width
        self.stem = nn.Linear(2, width)
        self.norm = nn.BatchNorm1d(width) if config.norm else nn.Identity()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, 2 * width),
                nn.BatchNorm1d(2 * width) if config.norm else nn.Identity(),
                nn.Tanh(),
                nn.Dropout(config.dropout),
                nn.Linear(2 * width, width),
            )
            for _ in range(2)
        )
        self.head = nn.Linear(width, 2)
        self.rare = nn.Linear(1, 1)
        self.unused = nn.Linear(3, 3)

    def forward(self, x):
        x = self.norm(self.stem(x))
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


class Toy(Recipe):
    outer_modules = ("stem", "head")

    @classmethod
    def read(cls, config, path, purpose, reporter):
        return Numbers(path)

    @classmethod
    def fit(cls, config, train, reporter):
        return {"count.txt": str(len(train)).encode()}

    def build_model(self):
        return Model(self.config.model)

    def load(self, split, index, rng, training):
        value, length = split[index]
        partner = split[int(rng.integers(len(split)))][0] if training else 0.0
        noise = rng.normal(0, 0.01, length) + 0.01 * np.nan_to_num(partner)
        return np.stack([np.full(length, value), noise], 1).astype(np.float32)

    def collate(self, items):
        return {"x": torch.from_numpy(np.concatenate(items)), "lengths": [len(x) for x in items]}

    def counts(self, batch):
        return {"all": len(batch["x"]), "rare": int((batch["x"][:, 0] > 0.7).sum())}

    def loss(self, model, batch):
        x = batch["x"][:, 0]
        y = model(batch["x"]).float()
        rare, loss = x > 0.7, y.new_zeros(())
        if rare.any():  # so that only some micro-batches, and some ranks, use this layer
            loss = (model.rare(y[rare, 1:])[:, 0] - x[rare]).square().sum()
        return {"all": (y[:, 0] - (2 * x).sin()).square().sum(), "rare": loss}

    def evaluate(self, model, batch):
        errors = (model(batch["x"])[:, 0] - (2 * batch["x"][:, 0]).sin()).square()
        return [float(part.mean()) for part in errors.split(batch["lengths"])]

    def score(self, records, split):
        return Scores({"loss": math.fsum(records) / len(records), "count": len(records)})


RECIPE = Toy


def numbers(path, count=40, seed=0, extra=()):
    values = [*np.random.default_rng(seed).uniform(-1, 1, count), *extra]
    path.write_text("".join(f"{value}\n" for value in values), encoding="utf-8")
    return path


def configure(data, out=None, file=None, **flags):
    """`batch__size=3` stands for `--batch.size 3`."""
    flags = {key.replace("__", "."): value for key, value in flags.items()}
    flags = {"train": [str(data)], **flags}

    def init_settings(requested):
        return open_initial([], requested, RecordingReporter()).settings

    return resolve("toy", PRESETS, flags, file, out and Run(out), init_settings)


class StopAfter(Stop):
    """As if a signal came during the given update of this command."""

    def __init__(self, updates):
        self.left = updates + 1
        super().__init__()

    @property
    def requested(self):
        self.left -= 1
        return self.left <= 1

    @requested.setter
    def requested(self, value):
        pass


def train(data, out, stop_after=None, **flags):
    """Returns the run's notes and warnings."""
    listener, stop = RecordingReporter(), StopAfter(stop_after) if stop_after else Stop()
    loop.train(Toy, configure(data, out, **flags), Run(out), listener, stop)
    return listener.text
