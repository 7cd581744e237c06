"""The bert recipe: masked language modelling and next-sentence prediction."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.engine.data.assets import Assets, from_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import Splits
from trainloom.engine.recipe import Batch, Recipe
from trainloom.engine.reporter import Reporter, Scores
from trainloom.errors import TrainloomError
from trainloom.models.bert_format import NETWORK
from trainloom.models.pretrained import mapped_rows
from trainloom.ops.cross_entropy import IGNORE_INDEX
from trainloom.ops.packing import Packing
from trainloom.recipes.bert.config import PAD_MULTIPLE, BertConfig, ObjectiveConfig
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
from trainloom.text.vocabulary_mapping import map_vocabulary

EVAL_OBJECTIVE = ObjectiveConfig()  # 15% and 80/10/10, whatever training uses
SHOWN_TOKENS = 24
SMOOTHING = 0.1  # added to each token's count, in the baseline
BETTER_START = "FacebookAI/xlm-roberta-base"


class Record(NamedTuple):
    sequence: TokenSequence
    loss: float
    predictions: np.ndarray
    label: int
    predicted_label: int


class BertRecipe(BertReader, Recipe[BertConfig]):
    metric = "masked_loss"
    task, usage = "fill-mask", 'trainloom fill MODEL "A text with a [MASK]."'
    encoder_module = None
    outer_modules: Sequence[str] = ("relation",)

    def __init__(self, config: BertConfig, assets: Assets) -> None:
        super().__init__(config, assets)
        self.subwords = Subwords(assets[TOKENIZER])
        self.network_config: dict[str, Any] = {}  # of a model that runs through transformers
        if config.model.architecture == "transformers":
            from trainloom.models.text_encoder import block_lists

            self.network_config = from_asset(assets, NETWORK, dict[str, Any])
            self.block_lists, self.outer_modules = block_lists(self.network_config), ()

    @classmethod
    def encode(
        cls, config: BertConfig, assets: Assets, splits: Splits, reporter: Reporter
    ) -> Splits:
        """A split in which nothing can be masked has no loss, so it is refused or left out."""
        encoded = dict(super().encode(config, assets, splits, reporter))
        subwords = Subwords(assets[TOKENIZER])
        for purpose, split in encoded.items():
            passages = (split[index] for index in range(len(split)))
            token_lists = (passage.tokens[passage.start : passage.end] for passage in passages)
            if not len(split) or not all(subwords.special[ids].all() for ids in token_lists):
                continue
            cause = f"the tokenizer knows none of its characters (see {split.name(0)})"
            if purpose != "valid":
                raise TrainloomError(
                    f"Nothing in the text could be masked: {cause}. Give other text."
                )
            reporter.warn(
                f"Nothing in the validation text could be masked: {cause}. The run goes without "
                "validation. Give more text, or other text as --valid."
            )
            encoded[purpose] = Split(split.sets, np.zeros(0, int))
        return encoded

    def describe(self) -> dict[str, str]:
        return {"tokenizer": f"{self.config.text.tokenizer}, {len(self.subwords):,} entries"}

    def build_model(self) -> nn.Module:
        if self.network_config:
            from trainloom.recipes.bert.masked_lm import MaskedLm

            return MaskedLm(self.network_config, len(self.subwords))
        model = Bert(self.config.model, len(self.subwords), self.config.objective.next_sentence)
        initialize(model)
        return model

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        if assets == self.assets:
            return weights
        mapping = map_vocabulary(Subwords(assets[TOKENIZER]), self.subwords)
        if self.network_config:
            from trainloom.recipes.bert.masked_lm import with_vocabulary

            old_config = from_asset(assets, NETWORK, dict[str, Any])
            return with_vocabulary(weights, old_config, self.network_config, mapping)
        names = weights.keys() & {"tokens.weight", "head.bias", "head.output.weight"}
        return weights | {name: mapped_rows(weights[name], mapping.sources) for name in names}

    def load(
        self, split: Split, index: int, rng: np.random.Generator, training: bool
    ) -> list[TokenSequence]:
        """Evaluation masks the unpaired passage, so any two models see the same tokens."""
        objective, subwords = self.config.objective, self.subwords
        sequences = []
        if not (training and objective.next_sentence):
            single = single_sequence(subwords, split[index])
            sequences.append(
                mask_tokens(subwords, single, objective if training else EVAL_OBJECTIVE, rng)
            )
        if objective.next_sentence:
            label = None if training else index % 2
            pair = sentence_pair(subwords, split, index, objective.max_text_tokens, rng, label)
            sequences.append(mask_tokens(subwords, pair, objective, rng) if training else pair)
        return sequences

    def collate(self, items: Sequence[Sequence[TokenSequence]]) -> Batch:
        """Sizes are padded up, since oneDNN builds a bf16 kernel for each new shape."""
        sequences = [row for example in items for row in example]
        lengths = np.array([len(row.tokens) for row in sequences])
        starts = lengths.cumsum() - lengths
        token_padding = -lengths.sum() % (4 * PAD_MULTIPLE)
        positions = np.concatenate(
            [row.masked_positions + start for row, start in zip(sequences, starts, strict=True)]
        )
        target_padding = (0, -len(positions) % PAD_MULTIPLE)
        segments = np.concatenate(
            [np.arange(len(row.tokens)) >= row.second_start for row in sequences]
        )
        arrays = {
            "tokens": np.pad(np.concatenate([row.tokens for row in sequences]), (0, token_padding)),
            "segments": np.pad(segments, (0, token_padding)),
            "rows": np.concatenate([starts, np.pad(positions, target_padding)]),
            "targets": np.pad(
                np.concatenate([row.targets for row in sequences]),
                target_padding,
                constant_values=IGNORE_INDEX,
            ),
            "labels": np.array([row.label for row in sequences]),
        }
        return {name: torch.from_numpy(x.astype(np.int64)) for name, x in arrays.items()} | {
            "lengths": np.append(
                lengths, np.diff(np.r_[:token_padding:PAD_MULTIPLE, token_padding])
            ),
            "items": items,
        }

    def counts(self, batch: Batch) -> dict[str, float]:
        sequences = [row for example in batch["items"] for row in example]
        counts: dict[str, float] = {"masked": sum(len(row.masked_positions) for row in sequences)}
        if self.config.objective.next_sentence:
            counts["next_sentence"] = sum(row.label != UNPAIRED for row in sequences)
        return counts

    def hidden_states(self, model: nn.Module, batch: Batch) -> Sequence[Tensor]:
        """The final hidden states of each [CLS], and of each position to predict."""
        packing = Packing.from_lengths(batch["lengths"], batch["tokens"].device)
        states = model(batch["tokens"], batch["segments"], packing, batch["rows"])
        return states.split([len(batch["labels"]), len(batch["targets"])])

    def loss(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        cls_states, masked_states = self.hidden_states(model, batch)
        terms = {"masked": model.token_loss(masked_states, batch["targets"])}
        if self.config.objective.next_sentence:
            terms["next_sentence"] = self.config.objective.pair_weight * F.cross_entropy(
                model.pair_logits(cls_states),
                batch["labels"],
                ignore_index=UNPAIRED,
                reduction="sum",
            )
        return terms

    def evaluate(self, model: Any, batch: Batch) -> list[Record]:
        cls_states, masked_states = self.hidden_states(model, batch)
        logits, items = model.token_logits(masked_states), batch["items"]
        losses = F.cross_entropy(
            logits, batch["targets"], ignore_index=IGNORE_INDEX, reduction="none"
        )
        ends = np.cumsum([len(example[0].masked_positions) for example in items])
        example_losses = np.split(losses.cpu().numpy(), ends)
        example_predictions = np.split(logits.argmax(1).cpu().numpy(), ends)
        pair_predictions = [UNPAIRED] * len(items)
        if self.config.objective.next_sentence:
            pair_predictions = model.pair_logits(cls_states[1::2]).argmax(1).tolist()
        return [
            Record(
                example[0],
                float(token_losses.sum()),
                predictions,
                example[-1].label,
                pair_prediction,
            )
            for example, token_losses, predictions, pair_prediction in zip(
                items, example_losses, example_predictions, pair_predictions, strict=False
            )
        ]

    def score(self, records: Sequence[Record], split: Split) -> Scores:
        count = sum(len(record.predictions) for record in records) or math.nan
        correct = sum(
            np.count_nonzero(record.predictions == record.sequence.targets) for record in records
        )
        metrics = {
            "masked_loss": sum(record.loss for record in records) / count,
            "masked_accuracy": float(correct / count),
        }
        pairs = [record for record in records if record.label != UNPAIRED]
        if len({record.label for record in pairs}) == 2:  # one document gives no negative pairs
            correct_pairs = sum(record.label == record.predicted_label for record in pairs)
            metrics["next_sentence_accuracy"] = correct_pairs / len(pairs)
        targets = np.concatenate([record.sequence.targets for record in records])
        seen = np.unique(targets, return_counts=True)[1]
        # Each token is predicted from the others, or a small split would flatter the baseline.
        shares = (seen - 1 + SMOOTHING) / (count - 1 + SMOOTHING * len(self.subwords))
        frequencies = {
            "masked_loss": float(-(seen * np.log(shares)).sum() / count),
            "masked_accuracy": float(seen.max(initial=0) / count),
        }
        sample = self._sample(records[len(records) // 2])
        return Scores(metrics, [sample], baselines={"token frequencies": frequencies})

    def better_start(self) -> Sequence[str]:
        return () if self.config.init or self.network_config else ("--init", BETTER_START)

    def _sample(self, record: Record) -> dict[str, str]:
        sequence, filled = record.sequence, record.sequence.tokens.copy()
        filled[sequence.masked_positions] = record.predictions
        texts = {"masked": sequence.tokens, "filled": filled}
        return {
            name: self.subwords.decode(tokens[1:-1][:SHOWN_TOKENS].tolist())
            for name, tokens in texts.items()
        }
