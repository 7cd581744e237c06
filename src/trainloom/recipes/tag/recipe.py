"""The tag recipe: a linear head on the first token of each word."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.assets import Assets, from_asset, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.recipe import Batch
from trainloom.engine.reporter import Findings, Reporter, Scores
from trainloom.engine.start.initial_weights import transfer_rows
from trainloom.models.text_encoder import pack
from trainloom.ops.cross_entropy import IGNORE_INDEX
from trainloom.ops.packing import Packing
from trainloom.recipes.shared.encoders.details import Details
from trainloom.recipes.shared.encoders.items import Item
from trainloom.recipes.shared.encoders.recipe import EncoderRecipe
from trainloom.recipes.shared.encoders.rows import Read, Row, Rows, read_files
from trainloom.recipes.shared.encoders.tables import RECORD_SUFFIXES
from trainloom.recipes.tag import entities
from trainloom.recipes.tag.config import TagConfig
from trainloom.recipes.tag.conll import read_conll
from trainloom.recipes.tag.records import read_tagged_records
from trainloom.recipes.tag.windows import windowed_items
from trainloom.text.records import is_records
from trainloom.text.table import to_csv
from trainloom.text.tokenizer import Subwords

LEXICON = "commonest_tags.json"  # the baseline's tag for each word, and under "" for a new one
HEAD_RATE = 10  # a factor on the learning rate
SHOWN_WORDS = 12


class Record(NamedTuple):
    tags: list[str]
    probabilities: list[float]
    loss: float


class TagRecipe(EncoderRecipe[TagConfig]):
    metric, task = "accuracy", "token-classification"
    suffixes = (".conllu", ".conll", ".iob", ".iob2", ".bio", ".tsv", ".txt", *RECORD_SUFFIXES)

    def __init__(self, config: TagConfig, assets: Assets) -> None:
        super().__init__(config, assets)
        self.tags_entities = entities.marks_entities(self.details.labels)
        self.metric = "f1" if self.tags_entities else "accuracy"

    @classmethod
    def read(cls, config: TagConfig, path: Path, purpose: Purpose, reporter: Reporter) -> Rows:
        def read_file(file: Path) -> Read:
            if is_records(file):
                return read_tagged_records(file, config.corpus, reporter)
            return read_conll(file, config.corpus, reporter)

        # A treebank has each split as plain text too.
        is_treebank = path.is_dir() and any(path.rglob("*.conllu"))
        return read_files(
            path, cls.suffixes[: 1 if is_treebank else None], read_file, purpose, reporter
        )

    @classmethod
    def items(
        cls, rows: Sequence[Row], subwords: Subwords, max_tokens: int, training: bool
    ) -> Iterable[Item]:
        return windowed_items(rows, subwords, max_tokens, training)

    @classmethod
    def fit(cls, config: TagConfig, train: Split, reporter: Reporter) -> Assets:
        if all(tag.isdecimal() for index in range(len(train)) for tag in train[index].labels):
            reporter.warn("The tags are numbers. For entities and their f1, write them as B-PER.")
        return super().fit(config, train, reporter)

    def fit_baseline(self, train: Split) -> Assets:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for row in map(train.__getitem__, range(len(train))):
            for word, tag in zip(words_of(row), row.labels, strict=True):
                counts[word][tag] += 1
                counts[""][tag] += 1
        commonest = {word: tags.most_common(1)[0][0] for word, tags in counts.items()}
        lexicon = {word: tag for word, tag in commonest.items() if not word or tag != commonest[""]}
        return {LEXICON: to_asset(lexicon)}

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        adapted = super().adapt(weights, assets, fresh)
        if LEXICON not in assets:  # the parent is no tagger
            return adapted
        head = {name: weights[name] for name in ("head.weight", "head.bias")}
        return adapted | transfer_rows(
            head, fresh, head, Details.of(assets).labels, self.details.labels
        )

    def optimizer_group(self, name: str, weight: Tensor) -> tuple[float, bool]:
        return self.lr_factor * (HEAD_RATE if name.startswith("head.") else 1), weight.ndim > 1

    def collate(self, items: Sequence[Item]) -> Batch:
        batch, targets = super().collate(items), []
        for item in items:
            targets.append(target := np.full(sum(map(len, item.sequences)), IGNORE_INDEX))
            for token, tag in zip(item.word_tokens.tolist(), item.row.labels, strict=False):
                if token >= 0:
                    target[token] = self.label_ids.get(tag, IGNORE_INDEX)
        flat = np.concatenate(targets, dtype=np.int64)
        flat = np.pad(flat, (0, len(batch["tokens"]) - len(flat)), constant_values=IGNORE_INDEX)
        return batch | {
            "targets": torch.from_numpy(flat),
            "count": int((flat != IGNORE_INDEX).sum()),
        }

    def counts(self, batch: Batch) -> dict[str, float]:
        return {"tag": batch["count"]}

    def loss(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        logits = _logits(model, batch["tokens"], batch["lengths"])
        return {"tag": F.cross_entropy(logits, batch["targets"], reduction="sum")}

    def evaluate(self, model: Any, batch: Batch) -> list[Record]:
        sequences = [sequence for item in batch["items"] for sequence in item.sequences]
        size, parts = self.config.validation.batch_size, []
        for start in range(0, len(sequences), size):  # a long text has many windows
            tokens, lengths = pack(sequences[start : start + size])
            logits = _logits(model, tokens.to(batch["tokens"].device), lengths)
            parts.append(logits[: sum(map(len, sequences[start : start + size]))])
        logits = torch.cat(parts)
        losses = F.cross_entropy(logits, batch["targets"][: len(logits)], reduction="none").tolist()
        probabilities, ids = (x.tolist() for x in logits.softmax(1).max(1))
        records, start = [], 0
        for item in batch["items"]:
            end = start + sum(map(len, item.sequences))
            record = Record([], [], sum(losses[start:end]))
            for token in item.word_tokens.tolist():
                if token < 0 and record.tags:
                    record.tags.append(entities.continuation(record.tags[-1]))
                    record.probabilities.append(record.probabilities[-1])
                else:
                    record.tags.append(self.details.labels[ids[start + max(token, 0)]])
                    record.probabilities.append(probabilities[start + max(token, 0)])
            records.append(record)
            start = end
        return records

    def _metrics(self, rows: Sequence[Row], chosen: Sequence[Sequence[str]]) -> dict[str, float]:
        right = [row.labels for row in rows]
        pairs = zip(right, chosen, strict=True)
        hits = [a == b for tags, guesses in pairs for a, b in zip(tags, guesses, strict=True)]
        entity_metrics = entities.entity_scores(right, chosen)[0] if self.tags_entities else {}
        return {"accuracy": sum(hits) / len(hits), **entity_metrics}

    def score(self, records: Sequence[Record], split: Split) -> Scores:
        rows, lexicon = self.rows_of(split), from_asset(self.assets, LEXICON, dict[str, str])
        commonest = [
            [lexicon.get(word, lexicon.get("", "")) for word in words_of(row)] for row in rows
        ]
        loss = sum(record.loss for record in records) / sum(len(row.words) for row in rows)
        words = words_of(rows[0])[:SHOWN_WORDS]
        sample = {
            name: " ".join(map("/".join, zip(words, tags, strict=False)))
            for name, tags in {"tagged": rows[0].labels, "predicted": records[0].tags}.items()
        }
        return Scores(
            self._metrics(rows, [record.tags for record in records]) | {"loss": loss},
            [sample],
            baselines={"commonest tag": self._metrics(rows, commonest)},
        )

    def explain(self, records: Sequence[Record], split: Split) -> Findings:
        rows, findings = self.rows_of(split), Findings()
        words = [
            (row.where, *word)
            for row, record in zip(rows, records, strict=True)
            for word in zip(words_of(row), row.labels, record.tags, strict=True)
        ]
        findings.record["words"], findings.facts["words"] = len(words), f"{len(words):,}"
        if self.tags_entities:
            right, chosen = [row.labels for row in rows], [record.tags for record in records]
            by_label = entities.entity_scores(right, chosen)[1]
            line = "F1 {f1:6.1%}  precision {precision:6.1%}  recall {recall:6.1%}  {label}"
            findings.add(
                "labels", "Entities", [{"label": x, **by_label[x]} for x in by_label], line, 30
            )
        mistakes = Counter((tag, guess) for *_, tag, guess in words if tag != guess).most_common()
        listed = [{"tag": a, "predicted": b, "count": count} for (a, b), count in mistakes]
        findings.add("confusions", "Commonest mistakes", listed, "{count:5,}  {tag} as {predicted}")
        findings.files["predictions.csv"] = lambda: to_csv(
            [("where", "word", "tag", "predicted"), *words]
        )
        return findings


def words_of(row: Row) -> list[str]:
    return [row.texts[0][start:end] for start, end in row.words]


def _logits(model: Any, tokens: Tensor, lengths: np.ndarray) -> Tensor:
    return model.head(model(tokens, Packing.from_lengths(lengths, tokens.device)))
