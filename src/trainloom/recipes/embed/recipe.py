"""The embed recipe: each text of a pair must pick out the other among the global batch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.examples import Split
from trainloom.engine.recipe import Batch, ContrastiveRecipe
from trainloom.engine.reporter import Findings, Reporter, Scores
from trainloom.errors import TrainloomError
from trainloom.recipes.embed import retrieval
from trainloom.recipes.embed.config import EmbedConfig
from trainloom.recipes.embed.data import read_pairs
from trainloom.recipes.shared.encoders import tables
from trainloom.recipes.shared.encoders.details import Details
from trainloom.recipes.shared.encoders.items import Item
from trainloom.recipes.shared.encoders.recipe import EncoderRecipe
from trainloom.recipes.shared.encoders.rows import Row, Rows, read_files
from trainloom.storage.cache import digest
from trainloom.text.table import to_csv

SHOWN_CHARACTERS, MAX_MISSES = 100, 1000


class EmbedRecipe(EncoderRecipe[EmbedConfig], ContrastiveRecipe[EmbedConfig]):
    metric, task, scores_its_start = "mrr", "sentence-similarity", True
    suffixes, outer_modules = tables.SUFFIXES, ()

    @classmethod
    def read(cls, config: EmbedConfig, path: Path, purpose: Purpose, reporter: Reporter) -> Rows:
        return read_files(
            path,
            cls.suffixes,
            lambda file: read_pairs(file, config.corpus, reporter),
            purpose,
            reporter,
        )

    @classmethod
    def usual_length(cls, parent: Details, limit: int) -> int:
        return parent.max_tokens

    @classmethod
    def for_data(cls, details: Details, rows: Sequence[Row]) -> Details:
        if len(retrieval.candidates_of(rows)) < 2:
            raise TrainloomError("Training needs at least two different pairs. Add more.")
        return details

    def load(self, split: Split, index: int, rng: np.random.Generator, training: bool) -> Item:
        item: Item = split[index]
        if not training or len(item.sequences) <= 2 + self.config.loss.negatives:
            return item
        drawn = 2 + rng.choice(len(item.sequences) - 2, self.config.loss.negatives, replace=False)
        texts = tuple(item.row.texts[number] for number in (0, 1, *drawn))
        return Item(item.row._replace(texts=texts), [item.sequences[x] for x in (0, 1, *drawn)])

    def collate(self, items: Sequence[Item]) -> Batch:
        """Each item gets equally many slots. Equal texts have equal `keys`, and no text has 0."""
        sequences, keys = np.zeros((2, len(items), 2 + self.config.loss.negatives), np.int64)
        start = 0
        for number, item in enumerate(items):
            for slot, tokens in enumerate(item.sequences[: keys.shape[1]]):
                sequences[number, slot], keys[number, slot] = (
                    start + slot,
                    digest(tokens.tolist()) >> 1 | 1,
                )
            start += len(item.sequences)
        return super().collate(items) | {
            "slots": torch.from_numpy(sequences),
            "keys": torch.from_numpy(keys),
        }

    def counts(self, batch: Batch) -> dict[str, float]:
        return dict.fromkeys(("anchor", "positive"), 2 * len(batch["items"]))

    def represent(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        embeddings = model.embeddings(self.pooled(model, batch))
        return {"embeddings": embeddings[batch["slots"]], "keys": batch["keys"]}

    def contrast(self, representations: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """InfoNCE in both directions. A text that also matches is no negative."""
        embeddings, keys = representations["embeddings"], representations["keys"]
        count, candidate_keys = len(keys), keys[:, 1:].T.flatten()  # the positives come first
        logits = embeddings[:, 0] @ embeddings[:, 1:].transpose(0, 1).flatten(0, 1).T
        same_anchor = (keys[:, :1] == keys[:, 0]).float()
        matches = same_anchor @ (keys[:, 1:2] == candidate_keys).float() > 0
        is_own = torch.eye(*logits.shape, dtype=torch.bool, device=keys.device)
        excluded = (matches & ~is_own) | (candidate_keys == 0)
        logits = (logits / self.config.loss.temperature).masked_fill(excluded, -torch.inf)
        targets = torch.arange(count, device=keys.device)
        return {
            "anchor": F.cross_entropy(logits, targets, reduction="sum"),
            "positive": F.cross_entropy(logits[:, :count].T, targets, reduction="sum"),
        }

    def evaluate(self, model: Any, batch: Batch) -> list[np.ndarray]:
        embeddings = model.embeddings(self.pooled(model, batch)).cpu().numpy()
        return np.split(embeddings, np.cumsum([len(item.sequences) for item in batch["items"]]))[
            :-1
        ]

    def score(self, records: Sequence[np.ndarray], split: Split) -> Scores:
        ranking = retrieval.by_embeddings(rows := self.rows_of(split), records)
        hardest = int(ranking.ranks.argmax())
        texts = *rows[hardest].texts[:2], ranking.best[hardest]
        sample = {
            x: text[:SHOWN_CHARACTERS]
            for x, text in zip(("anchor", "positive", "found"), texts, strict=True)
        }
        return Scores(
            ranking.metrics(), [sample], baselines={"BM25": retrieval.by_bm25(rows).metrics()}
        )

    def explain(self, records: Sequence[np.ndarray], split: Split) -> Findings:
        ranking = retrieval.by_embeddings(rows := self.rows_of(split), records)
        count = len(retrieval.candidates_of(rows))
        findings = Findings({"candidates": count}, {"candidates": f"{count:,}"})
        header = "where", "anchor", "positive", "rank", "found"
        results = [
            (row.where, row.texts[0], row.texts[1], rank, best)
            for row, rank, best in zip(rows, ranking.ranks.tolist(), ranking.best, strict=True)
        ]
        misses = sorted((x for x in results if x[3] > 1), key=lambda result: -result[3])
        listed = [dict(zip(header, miss, strict=True)) for miss in misses[:MAX_MISSES]]
        findings.add("misses", "Worst misses", listed, "{where} has rank {rank}: {anchor:.80}")
        findings.files["predictions.csv"] = lambda: to_csv([header, *results])
        return self.with_untuned_scores(findings, split)
