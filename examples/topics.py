"""A whole recipe: it labels texts by their trigrams. DATA has a header, then TEXT<tab>LABEL."""

import json
import zlib
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

import trainloom


@dataclass(frozen=True)
class Settings(trainloom.Config):
    model_sections = ("buckets",)  # what a saved model needs to be built again
    buckets: int = trainloom.setting(2**15, "Trigrams are hashed into so many rows.")


class Lines(trainloom.Examples):
    def __init__(self, path):
        rows = [line.split("\t") for line in path.read_text(encoding="utf-8").split("\n")[1:]]
        rows = {f"{path}:{at}": row for at, row in enumerate(rows, 2) if any(row)}
        self.rows = [(where, *row) for where, row in rows.items() if len(row) == 2]
        odd = (where for where, row in rows.items() if len(row) != 2)
        self.skipped = [trainloom.Skipped(where, "it needs exactly one tab.") for where in odd]
        self.digests = np.array([trainloom.digest(*row[1:]) for row in self.rows], np.uint64)
        self.groups, self.lengths = self.digests, np.ones(len(self.rows))

    def __getitem__(self, index):
        return self.rows[index][1:]

    def name(self, index):
        return self.rows[index][0]


class Topics(trainloom.Recipe):
    metric, higher_is_better = "accuracy", True

    @classmethod
    def read(cls, config, path, purpose, reporter):
        return Lines(path)

    @classmethod
    def fit(cls, config, train, reporter):
        return {"labels.json": json.dumps(sorted({label for _, label in train})).encode()}

    def build_model(self):
        shape = self.config.buckets, len(json.loads(self.assets["labels.json"]))
        return torch.nn.EmbeddingBag.from_pretrained(torch.zeros(shape), freeze=False, mode="sum")

    def load(self, split, index, rng, training):
        (text, label), labels = split[index], json.loads(self.assets["labels.json"])
        ids = np.array([zlib.crc32(text[at : at + 3].encode()) for at in range(len(text))], int)
        ids = ids[rng.random(len(ids)) < 0.5] if training else ids  # all randomness is from rng
        return ids % self.config.buckets, labels.index(label) if label in labels else -100

    def collate(self, items):
        ids, labels = zip(*items, strict=True)
        starts = np.cumsum([0, *map(len, ids[:-1])])
        columns = {"ids": np.concatenate(ids), "starts": starts, "labels": labels}
        return {key: torch.tensor(column) for key, column in columns.items()}

    def counts(self, batch):
        return {"label": len(batch["labels"])}

    def loss(self, model, batch):  # a sum, which the engine divides by the whole batch's count
        logits = model(batch["ids"], batch["starts"])
        return {"label": F.cross_entropy(logits, batch["labels"], reduction="sum")}

    def evaluate(self, model, batch):
        return (model(batch["ids"], batch["starts"]).argmax(1) == batch["labels"]).tolist()

    def score(self, records, split):
        return trainloom.Scores({"accuracy": sum(records) / len(records)})


SMALL = trainloom.override(Settings(), {"steps": 300, "optim.lr": 0.01})
SPEC = trainloom.RecipeSpec(recipe=Topics, presets={"small": SMALL})
