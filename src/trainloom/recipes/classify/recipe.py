"""The classify recipe: a linear head on the pooled encoder, first fitted on the frozen one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.assets import Assets
from trainloom.engine.data.examples import Split
from trainloom.engine.hardware import set_up
from trainloom.engine.recipe import Batch
from trainloom.engine.reporter import Findings, Reporter, Scores
from trainloom.engine.validation import evaluate
from trainloom.errors import TrainloomError, pluralize
from trainloom.recipes.classify import linear, scores
from trainloom.recipes.classify.config import ClassifyConfig
from trainloom.recipes.classify.data import read_labelled
from trainloom.recipes.classify.label_cells import as_trained
from trainloom.recipes.shared.encoders import tables
from trainloom.recipes.shared.encoders.details import Details
from trainloom.recipes.shared.encoders.items import Item, Items
from trainloom.recipes.shared.encoders.recipe import EncoderRecipe
from trainloom.recipes.shared.encoders.rows import Row, Rows

MAX_BASELINE_ROWS, MAX_PROBE_TOKENS = 20_000, 100_000
NUM_SAMPLES, SHOWN_CHARACTERS = 2, 100


class ClassifyRecipe(EncoderRecipe[ClassifyConfig]):
    metric, task, scores_its_start = "f1", "text-classification", True
    suffixes = (*tables.SUFFIXES, ".txt")

    @classmethod
    def read(cls, config: ClassifyConfig, path: Path, purpose: Purpose, reporter: Reporter) -> Rows:
        return read_labelled(path, config.corpus, purpose, reporter)

    @classmethod
    def for_data(cls, details: Details, rows: Sequence[Row]) -> Details:
        multi_label = any(len(row.labels) != 1 for row in rows)
        return msgspec.structs.replace(super().for_data(details, rows), multi_label=multi_label)

    @classmethod
    def for_model(cls, row: Row, details: Details) -> Row:
        return (
            row._replace(labels=as_trained(row.labels, details.labels))
            if details.multi_label
            else row
        )

    @classmethod
    def fit(cls, config: ClassifyConfig, train: Split, reporter: Reporter) -> Assets:
        assets = super().fit(config, train, reporter)
        if not config.init:
            return assets
        reporter.note("Fitting the head on the frozen encoder.")
        recipe, rows = cls(config, assets), _sample(train)
        features = recipe._frozen_features(rows)
        targets = recipe.targets(rows[: len(features)])
        return {**assets, **linear.fit_probe(features, targets, recipe.details.multi_label)}

    def fit_baseline(self, train: Split) -> Assets:
        rows = [self.for_model(row, self.details) for row in _sample(train)]
        texts = [row.texts[0] for row in rows]
        return linear.fit_tfidf(texts, self.targets(rows), self.details.multi_label)

    def check_fork(self, train: Split) -> None:
        for row in () if self.details.multi_label else map(train.__getitem__, range(len(train))):
            if len(row.labels) != 1:
                raise TrainloomError(
                    f"{row.where} has {pluralize(len(row.labels), 'label')}, and the parent gives "
                    "each text one. Use --init in place of --from."
                )

    def _frozen_features(self, rows: Sequence[Row]) -> np.ndarray:
        """Of as many of the first rows as are within the limit."""
        items = Items(list(self.items(rows, self.subwords, self.details.max_tokens, False)))
        within = np.cumsum(items.lengths) - items.lengths < MAX_PROBE_TOKENS
        hardware = set_up(self.config.hardware)

        def features(model: Any, batch: Batch) -> Sequence[np.ndarray]:
            with hardware.autocast():
                return list(model.features(self.pooled(model, batch)).cpu().numpy())

        model = self.untuned_model().to(hardware.device)
        return np.array(evaluate(self, model, Split([items], within), hardware, features))

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        probe = linear.load_arrays(self.assets, linear.PROBE) if linear.PROBE in self.assets else {}
        return super().adapt(weights, assets, fresh) | {
            k: torch.tensor(x) for k, x in probe.items()
        }

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        """(rows, labels), of booleans."""
        targets = np.zeros((len(rows), len(self.label_ids)), bool)
        for target, row in zip(targets, rows, strict=True):
            target[[self.label_ids[label] for label in row.labels if label in self.label_ids]] = (
                True
            )
        return targets

    def collate(self, items: Sequence[Item]) -> Batch:
        targets = self.targets([item.row for item in items])
        return super().collate(items) | {"targets": torch.from_numpy(targets).float()}

    def counts(self, batch: Batch) -> dict[str, float]:
        return {"label": len(batch["items"])}

    def logits(self, model: Any, batch: Batch) -> Tensor:
        features = model.features(self.pooled(model, batch))
        with torch.autocast(features.device.type, enabled=False):  # a probe's terms nearly cancel
            return model.head(features)

    def _loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.details.multi_label:
            return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
        return F.cross_entropy(logits, targets, reduction="sum")

    def loss(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        return {"label": self._loss(self.logits(model, batch), batch["targets"])}

    def evaluate(self, model: Any, batch: Batch) -> list[np.ndarray]:
        return list(self.logits(model, batch).cpu().numpy())

    def score(self, records: Sequence[np.ndarray], split: Split) -> Scores:
        rows, logits = self.rows_of(split), np.array(records)
        right, chosen = [row.labels for row in rows], scores.chosen_labels(logits, self.details)
        loss = self._loss(torch.from_numpy(logits), torch.from_numpy(self.targets(rows)).float())
        baseline = linear.tfidf_logits(self.assets, [row.texts[0] for row in rows])
        samples = [
            {
                "text": row.texts[0][:SHOWN_CHARACTERS],
                "label": "|".join(row.labels),
                "predicted": "|".join(labels),
            }
            for row, labels in zip(rows[:NUM_SAMPLES], chosen, strict=False)
        ]
        return Scores(
            scores.metrics(right, chosen) | {"loss": float(loss) / len(rows)},
            samples,
            baselines={
                "TF-IDF": scores.metrics(right, scores.chosen_labels(baseline, self.details))
            },
        )

    def explain(self, records: Sequence[np.ndarray], split: Split) -> Findings:
        findings = scores.explain(self.rows_of(split), np.array(records), self.details)
        return self.with_untuned_scores(findings, split)


def _sample(train: Split) -> list[Row]:
    order = np.argsort(train.column("digests"), kind="stable")
    return [train[index] for index in order[:MAX_BASELINE_ROWS].tolist()]
