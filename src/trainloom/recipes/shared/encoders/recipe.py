"""All of a recipe but its data, its loss and its scores."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, ClassVar

import msgspec
import numpy as np
from torch import Tensor, nn

from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.assets import Assets, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import Splits
from trainloom.engine.hardware import set_up
from trainloom.engine.recipe import Batch, Recipe
from trainloom.engine.reporter import Findings, Reporter
from trainloom.engine.validation import evaluate
from trainloom.errors import TrainloomError, abridge, pluralize
from trainloom.models import text_encoder
from trainloom.models.encoder_files import for_tokenizer
from trainloom.models.pretrained import mapped_rows
from trainloom.ops.packing import Packing
from trainloom.recipes.shared.encoders import parents
from trainloom.recipes.shared.encoders.config import J
from trainloom.recipes.shared.encoders.details import DETAILS, Details
from trainloom.recipes.shared.encoders.items import Item, Items, truncated_items
from trainloom.recipes.shared.encoders.model import DELTAS, EncoderModel, table_name
from trainloom.recipes.shared.encoders.rows import Row, has_suffix
from trainloom.storage import hub
from trainloom.storage.hub.datasets import resolve_dataset
from trainloom.text.subsets import listed_subset, self_contained_files
from trainloom.text.tokenizer import TOKENIZER, Subwords
from trainloom.text.trimming import trim, used_ids
from trainloom.text.vocabulary_mapping import map_vocabulary

REFERENCE_WIDTH = 768  # --optim.lr is for this width, and a narrower encoder takes a higher rate
MAX_UNKNOWN_RATE, MAX_LABELS = 0.02, 10_000


class EncoderRecipe(Recipe[J]):
    unit, higher_is_better = "tokens", True
    usage = 'trainloom predict MODEL "A text."'
    encoder_module, adapts_recipes = None, parents.PARENT_RECIPES
    outer_modules: Sequence[str] = ("head",)
    suffixes: ClassVar[tuple[str, ...]]  # of its data files

    def __init__(self, config: J, assets: Assets) -> None:
        super().__init__(config, assets)
        self.details, self.subwords = Details.of(assets), Subwords(assets[TOKENIZER])
        self.label_ids = {label: index for index, label in enumerate(self.details.labels)}
        self.block_lists = text_encoder.block_lists(self.details.network)
        network = text_encoder.library_config(self.details.network)
        self.lr_factor = REFERENCE_WIDTH / max(network.hidden_size, 1)
        if max(
            [len(self.subwords) - 1, *self.details.tuned_ids]
        ) >= network.vocab_size or self.details.max_tokens > text_encoder.max_positions(network):
            raise TrainloomError(f"The model's {DETAILS} is damaged. Copy it again.")

    @classmethod
    def hub_files(cls, name: str, files: list[str]) -> Sequence[str]:
        visible = [
            file for file in files if file[0] != "." and has_suffix(PurePath(file), cls.suffixes)
        ]
        snapshot = resolve_dataset(name)
        if listed := listed_subset(snapshot, [file for file in files if file[0] != "."]):
            visible = [file for file in sorted(listed.files) if file in visible]
        return self_contained_files(snapshot, visible)

    @classmethod
    def fit(cls, config: J, train: Split, reporter: Reporter) -> Assets:
        rows: list[Row] = [train[index] for index in range(len(train))]
        texts = [text for row in rows for text in row.texts]
        if config.init:
            reporter.note(f"Starting from {config.init}.")
            parents.download(config.init)  # so that `prepare` leaves nothing to fetch
        tokenizer, details = cls.encoder_for(config, texts)
        subwords = Subwords(tokenizer)
        if config.encoder.trim:
            whole, subwords = subwords, Subwords(tokenizer := trim(subwords, texts))
            reporter.note(
                f"Trimmed the vocabulary from {len(whole):,} to {len(subwords):,} entries."
            )
            details = msgspec.structs.replace(
                details, network=for_tokenizer(details.network, subwords)
            )
        tuned_ids = used_ids(subwords, texts) | {subwords.ids["cls"], subwords.ids["sep"]}
        details = msgspec.structs.replace(
            cls.for_data(details, rows),
            tuned_ids=tuple(sorted(tuned_ids)),
            parent=config.init and hub.absolute_if_path(config.init),
        )
        assets = {TOKENIZER: tokenizer, DETAILS: to_asset(details)}
        return assets | dict(cls(config, assets).fit_baseline(train))

    @classmethod
    def encoder_for(cls, config: J, texts: Sequence[str]) -> tuple[bytes, Details]:
        """The parent's tokenizer and details, with the settings applied."""
        parent = (
            parents.open_parent(config.init).assets if config.init else parents.random_parent(texts)
        )
        old = Details.of(parent)
        limit = text_encoder.max_positions(text_encoder.library_config(old.network))
        if (max_tokens := config.encoder.max_tokens or cls.usual_length(old, limit)) > limit:
            raise TrainloomError(
                f"--encoder.max-tokens is above the model's {limit:,} positions. Lower it."
            )
        pooling = config.encoder.pooling or old.pooling
        return parent[TOKENIZER], Details(old.network, max_tokens, pooling, old.projection)

    @classmethod
    def usual_length(cls, parent: Details, limit: int) -> int:
        return min(limit, parents.DEFAULT_MAX_TOKENS)

    @classmethod
    def for_data(cls, details: Details, rows: Sequence[Row]) -> Details:
        """With the labels of the training rows."""
        if len(labels := sorted({label for row in rows for label in row.labels})) < 2:
            raise TrainloomError(
                f"The training data has only {abridge(labels) or 'rows without a label'}, and "
                "needs at least two labels. `trainloom check` shows how it was read."
            )
        if len(labels) > MAX_LABELS:
            raise TrainloomError(
                f"The training data has {len(labels):,} labels, such as {labels[0]!r:.60}, and the "
                f"limit is {MAX_LABELS:,}. `trainloom check` shows which column was read."
            )
        return msgspec.structs.replace(details, labels=tuple(labels), projection=())

    @classmethod
    def for_model(cls, row: Row, details: Details) -> Row:
        """The row with its labels as the model names them."""
        return row

    @classmethod
    def items(
        cls, rows: Sequence[Row], subwords: Subwords, max_tokens: int, training: bool
    ) -> Iterable[Item]:
        return truncated_items(rows, subwords, max_tokens)

    @classmethod
    def encode(cls, config: J, assets: Assets, splits: Splits, reporter: Reporter) -> Splits:
        details, subwords = Details.of(assets), Subwords(assets[TOKENIZER])
        encoded: dict[Purpose, Split] = {}
        for purpose, split in splits.items():
            sets = []
            for examples, chosen in zip(split.sets, split.chosen(), strict=True):
                rows = [examples[index] for index in np.flatnonzero(chosen).tolist()]
                rows = [cls.for_model(row, details) for row in rows]
                items = cls.items(rows, subwords, details.max_tokens, purpose == "train")
                sets.append(Items(list(items)))
            encoded[purpose] = Split(sets)
            _warn_of_losses(
                [x for part in sets for x in part.items], purpose, details, subwords, reporter
            )
        return encoded

    def extended_assets(self, train: Split, reporter: Reporter) -> Assets:
        old = self.details
        rows = [self.for_model(train[index], old) for index in range(len(train))]
        labels = {label for row in rows for label in row.labels} - set(old.labels)
        ids = used_ids(self.subwords, [text for row in rows for text in row.texts])
        details = msgspec.structs.replace(
            old,
            labels=(*old.labels, *sorted(labels)),
            tuned_ids=(*old.tuned_ids, *sorted(ids - set(old.tuned_ids))),
        )
        assets = {**self.assets, DETAILS: to_asset(details)}
        return assets | dict(type(self)(self.config, assets).fit_baseline(train))

    def fit_baseline(self, train: Split) -> Assets:
        """The simple method whose score stands beside the model's."""
        return {}

    def describe(self) -> dict[str, str]:
        details, lr = self.details, self.config.optim.lr
        facts = {
            "encoder": f"{details.network['model_type']}, {details.max_tokens} tokens at a time; "
            f"{len(details.tuned_ids):,} of its {len(self.subwords):,} embeddings train",
            "learning rate": f"{lr * self.lr_factor:.2g}, which is --optim.lr scaled for its width",
        }
        return facts | ({"labels": abridge(details.labels, 20)} if details.labels else {})

    def build_model(self) -> nn.Module:
        is_overwritten = self.config.init and not self.config.init_modules
        return EncoderModel(self.details, initialized=not is_overwritten)

    def restored(self, weights: Mapping[str, Tensor]) -> nn.Module:
        model = EncoderModel(self.details, initialized=False)
        model.load_state_dict(weights, assign=True)
        return model

    def adapt(
        self, weights: dict[str, Tensor], assets: Assets, fresh: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """The parent's encoder, with a new head."""
        weights = parents.encoder_weights(weights, assets, self.details.network)
        if assets[TOKENIZER] != self.assets[TOKENIZER]:
            mapping = map_vocabulary(Subwords(assets[TOKENIZER]), self.subwords)
            name = table_name(self.details)
            weights[name] = mapped_rows(weights[name], mapping.sources)
        new = {name: x for name, x in fresh.items() if name == DELTAS or name.startswith("head.")}
        adapted = {name: weights[name] for name in fresh.keys() & weights.keys()} | new
        if unfit := [
            name
            for name, x in fresh.items()
            if x.shape != getattr(adapted.get(name), "shape", None)
        ]:
            raise TrainloomError(
                f"The weights of the --init model do not fit its config: {abridge(unfit, 3)}. "
                "Copy its whole folder again."
            )
        return adapted

    def optimizer_group(self, name: str, weight: Tensor) -> tuple[float, bool]:
        return self.lr_factor, weight.ndim > 1

    def load(self, split: Split, index: int, rng: np.random.Generator, training: bool) -> Item:
        return split[index]

    def collate(self, items: Sequence[Item]) -> Batch:
        tokens, lengths = text_encoder.pack([x for item in items for x in item.sequences])
        return {"tokens": tokens, "lengths": lengths, "items": items}

    def rows_of(self, split: Split) -> list[Row]:
        return [split[index].row for index in range(len(split))]

    def pooled(self, model: Any, batch: Batch) -> Tensor:
        """A vector for each sequence of the batch's items."""
        packing = Packing.from_lengths(batch["lengths"], batch["tokens"].device)
        count = sum(len(item.sequences) for item in batch["items"])
        return model.pool(model(batch["tokens"], packing), packing)[:count]

    def untuned_model(self) -> nn.Module:
        """The model before step one."""
        assert self.details.parent
        parent = parents.open_parent(self.details.parent)
        model = EncoderModel(self.details, initialized=False)
        weights = self.adapt(parent.weights(), parent.assets, model.state_dict())
        model.load_state_dict(weights, assign=True)
        return model.eval()

    def with_untuned_scores(self, findings: Findings, split: Split) -> Findings:
        if not self.details.parent:
            return findings
        hardware = set_up(self.config.hardware)
        try:
            model = self.untuned_model().to(hardware.device)
        except TrainloomError as error:
            findings.facts["untuned"] = f"not scored, since it needs the --init model. {error}"
            return findings
        scores = self.score(evaluate(self, model, split, hardware), split)
        findings.record["baselines"] = {"untuned": scores.metrics}
        return findings


def _warn_of_losses(
    items: Sequence[Item],
    purpose: Purpose,
    details: Details,
    subwords: Subwords,
    reporter: Reporter,
) -> None:
    name = {"train": "training", "valid": "validation", "test": "test"}[purpose]
    if truncated := [item.row.where for item in items if item.truncated]:
        reporter.warn(
            f"Only the first {details.max_tokens} tokens are read of {len(truncated):,} of the "
            f"{pluralize(len(items), name + ' example')}, such as {truncated[0]}."
        )
    if unknown := sorted({x for item in items for x in item.row.labels} - set(details.labels)):
        reporter.warn(f"The {name} data has labels that training lacks: {abridge(unknown)}.")
    if (rate := unknown_rate(items, subwords)) > MAX_UNKNOWN_RATE:
        reporter.warn(
            f"The encoder does not know {rate:.0%} of the {name} data's tokens. Give another "
            "--init, or adapt this one with `trainloom train bert --text.tokenizer wordpiece`."
        )


def unknown_rate(items: Iterable[Item], subwords: Subwords) -> float:
    tokens = np.concatenate([[], *(x[1:-1] for item in items for x in item.sequences)])
    return np.count_nonzero(tokens == subwords.ids["unk"]) / max(len(tokens), 1)
