"""The bert recipe: predict masked tokens, and whether a second text follows the first."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.engine.data.assets import Assets
from trainloom.engine.data.examples import Split
from trainloom.engine.recipe import Batch, Recipe
from trainloom.engine.reporter import Scores
from trainloom.engine.start.initial_weights import transfer_rows
from trainloom.ops.cross_entropy import IGNORED
from trainloom.ops.packing import Packing
from trainloom.recipes.bert.config import ROUNDING, BertConfig, ObjectiveConfig
from trainloom.recipes.bert.data import BertReader
from trainloom.recipes.bert.init import initialize
from trainloom.recipes.bert.model import Bert
from trainloom.recipes.bert.objective import (
    UNPAIRED,
    TokenSequence,
    mask_tokens,
    sentence_pair,
    single_sequence,
)
from trainloom.text.tokenizer import TOKENIZER, Subwords

SCORING = ObjectiveConfig()  # 15% and 80/10/10, whatever training uses
SHOWN_TOKENS = 24


class Record(NamedTuple):
    row: TokenSequence
    loss: float
    guesses: np.ndarray
    label: int
    guessed_label: int


class BertRecipe(BertReader, Recipe[BertConfig]):
    metric = "masked_loss"
    task, usage = "fill-mask", 'trainloom fill MODEL "A text with a [MASK]."'
    encoder_module = None
    outer_modules = ("relation",)

    def __init__(self, config: BertConfig, assets: Assets) -> None:
        super().__init__(config, assets)
        self.subwords = Subwords(assets[TOKENIZER])

    def describe(self) -> dict[str, str]:
        return {"tokenizer": f"{self.config.text.tokenizer}, {len(self.subwords):,} entries"}

    def build_model(self) -> nn.Module:
        model = Bert(self.config.model, len(self.subwords), self.config.objective.next_sentence)
        initialize(model)
        return model

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        if assets == self.assets:
            return weights
        names, theirs = ("tokens.weight", "head.bias", "head.output.weight"), assets[TOKENIZER]
        return transfer_rows(weights, fresh, names, Subwords(theirs).pieces, self.subwords.pieces)

    def load(
        self, split: Split, index: int, rng: np.random.Generator, training: bool
    ) -> list[TokenSequence]:
        """Scoring masks the passage as it stands, so any two models see the same tokens."""
        objective, subwords = self.config.objective, self.subwords
        rows = []
        if not (training and objective.next_sentence):
            rows = [single_sequence(subwords, split[index])]
            rows = [mask_tokens(subwords, rows[0], objective if training else SCORING, rng)]
        if objective.next_sentence:
            pair = sentence_pair(
                subwords, split, index, objective.room, rng, None if training else index % 2
            )
            rows.append(mask_tokens(subwords, pair, objective, rng) if training else pair)
        return rows

    def collate(self, items: Sequence[Sequence[TokenSequence]]) -> Batch:
        """Sizes are rounded up, since oneDNN builds a bf16 kernel for each new shape."""
        own = [row for item in items for row in item]
        lengths = np.array([len(row.tokens) for row in own])
        starts, extra = lengths.cumsum() - lengths, -lengths.sum() % (4 * ROUNDING)
        places = np.concatenate([row.places + at for row, at in zip(own, starts, strict=True)])
        spare = (0, -len(places) % ROUNDING)
        segments = np.concatenate([np.arange(len(row.tokens)) >= row.second for row in own])
        arrays = {
            "tokens": np.pad(np.concatenate([row.tokens for row in own]), (0, extra)),
            "segments": np.pad(segments, (0, extra)),
            "rows": np.concatenate([starts, np.pad(places, spare)]),
            "targets": np.pad(
                np.concatenate([row.targets for row in own]), spare, constant_values=IGNORED
            ),
            "labels": np.array([row.label for row in own]),
        }
        return {name: torch.from_numpy(x.astype(np.int64)) for name, x in arrays.items()} | {
            "lengths": np.append(lengths, np.diff(np.r_[:extra:ROUNDING, extra])),
            "items": items,
        }

    def counts(self, batch: Batch) -> dict[str, float]:
        own = [row for item in batch["items"] for row in item]
        counts: dict[str, float] = {"masked": sum(len(row.places) for row in own)}
        if self.config.objective.next_sentence:
            counts["next_sentence"] = sum(row.label != UNPAIRED for row in own)
        return counts

    def states(self, model: nn.Module, batch: Batch) -> Sequence[Tensor]:
        """Of each [CLS], and of each place to predict."""
        packing = Packing.of(batch["lengths"], batch["tokens"].device)
        states = model(batch["tokens"], batch["segments"], packing, batch["rows"])
        return states.split([len(batch["labels"]), len(batch["targets"])])

    def loss(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(model, Bert)
        firsts, chosen = self.states(model, batch)
        terms = {"masked": model.token_loss(chosen, batch["targets"])}
        if self.config.objective.next_sentence:
            terms["next_sentence"] = self.config.objective.pair_weight * F.cross_entropy(
                model.pair_logits(firsts), batch["labels"], ignore_index=UNPAIRED, reduction="sum"
            )
        return terms

    def evaluate(self, model: nn.Module, batch: Batch) -> list[Record]:
        assert isinstance(model, Bert)
        firsts, chosen = self.states(model, batch)
        logits, items = model.token_logits(chosen), batch["items"]
        losses = F.cross_entropy(logits, batch["targets"], ignore_index=IGNORED, reduction="none")
        ends = np.cumsum([len(item[0].places) for item in items])
        each = (np.split(x.cpu().numpy(), ends) for x in (losses, logits.argmax(1)))
        verdicts = [UNPAIRED] * len(items)
        if self.config.objective.next_sentence:
            verdicts = model.pair_logits(firsts[1::2]).argmax(1).tolist()
        return [
            Record(item[0], float(own.sum()), guesses, item[-1].label, verdict)
            for item, own, guesses, verdict in zip(items, *each, verdicts, strict=False)
        ]

    def score(self, records: Sequence[Record], split: Split) -> Scores:
        count = sum(len(one.guesses) for one in records) or math.nan
        right = sum(np.count_nonzero(one.guesses == one.row.targets) for one in records)
        metrics = {
            "masked_loss": sum(one.loss for one in records) / count,
            "masked_accuracy": float(right / count),
        }
        pairs = [one for one in records if one.label != UNPAIRED]
        if len({one.label for one in pairs}) == 2:  # one document gives no false pairs
            agreed = sum(one.label == one.guessed_label for one in pairs)
            metrics["next_sentence_accuracy"] = agreed / len(pairs)
        return Scores(metrics, [self._shown(records[len(records) // 2])])

    def _shown(self, record: Record) -> dict[str, str]:
        row, guessed = record.row, record.row.tokens.copy()
        guessed[row.places] = record.guesses
        texts = {"masked": row.tokens, "filled": guessed}
        return {k: self.subwords.decode(x[1:-1][:SHOWN_TOKENS].tolist()) for k, x in texts.items()}
