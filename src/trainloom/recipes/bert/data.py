"""Reading a corpus as documents, fitting its tokenizer, and encoding it as passages."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

import numpy as np

from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.examples import Skipped, Split
from trainloom.engine.data.prepare import Reader, Splits
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge, pluralize
from trainloom.recipes.bert.config import BertConfig
from trainloom.recipes.bert.passages import Passages
from trainloom.recipes.bert.vocabulary import fit_vocabulary
from trainloom.storage import hub
from trainloom.storage.hub import pins
from trainloom.storage.hub.datasets import resolve_dataset
from trainloom.text import documents
from trainloom.text.store import Documents, without_duplicates
from trainloom.text.subsets import listed_subset, self_contained_files
from trainloom.text.tokenizer import TOKENIZER, Subwords

_NO_PAIRS = "Check --corpus.layout, or train without pairs: --objective.next-sentence false."


class BertReader(Reader[BertConfig]):
    unit = "tokens"

    @classmethod
    def hub_files(cls, name: str, files: list[str]) -> Sequence[str]:
        visible = [file for file in files if file[0] != "."]
        # Tables and pages beside a data set's records are most often its statistics and its docs.
        data_files = [file for file in visible if _is_content(PurePath(file), formatted=False)]
        data_files = data_files or [
            file for file in visible if _is_content(PurePath(file), formatted=True)
        ]
        if pins.is_legacy(hub.HubName.parse(name)):
            return data_files
        snapshot = resolve_dataset(name)
        if listed := listed_subset(snapshot, visible):  # whatever their kind
            data_files = [
                file for file in sorted(listed.files) if _is_content(PurePath(file), True)
            ]
        return self_contained_files(snapshot, data_files)

    @classmethod
    def read(
        cls, config: BertConfig, path: Path, purpose: Purpose, reporter: Reporter
    ) -> Documents:
        root, names, content = path.parent, [], [PurePath(path.name)]
        if path.is_dir():
            left_out: list[Path] = []
            root = path
            names = [file.relative_to(path) for file in documents.list_files(path, left_out.append)]
            if left_out:
                reporter.note(f"Left out as runs or models: {abridge(map(str, left_out), 3)}.")
            content = [name for name in names if _is_content(name, config.corpus.formatted)]
        splits = documents.by_split(content, config.corpus.hashed_names)

        def read_split(split: Purpose) -> Documents:
            paths = [root / name for name in splits.get(split, [])]
            return Documents(paths, config.corpus, reporter)

        preferred: list[Purpose] = [purpose, "test" if purpose == "valid" else "valid"]
        if purpose == "train" and "train" in splits:
            examples = read_split("train")
            valid = read_split("valid")
            examples.valid = valid if len(valid) else None
            for split in sorted(splits.keys() - {"train"}):
                reporter.note(f"Held out as {split}: {abridge(map(str, splits[split]), 3)}.")
            held_out = valid, read_split("test")
            examples.reserved = [int(group) for dataset in held_out for group in dataset.groups]
        else:
            purpose = next(filter(splits.get, [*preferred, *splits]), purpose)
            examples = read_split(purpose)
        part = f"the {purpose} split of " if len(splits) > 1 else ""
        layouts = (
            f"{pluralize(count, 'file')} with {documents.LAYOUTS[layout]}"
            for layout, count in examples.layouts.items()
        )
        reporter.note(f"Reading {part}{path}: {'; '.join(layouts) or 'no text files'}.")
        if examples.unused_columns:
            reporter.note(
                f"Unused columns: {abridge(examples.unused_columns, 12)}. "
                "--corpus.text-column chooses the one with the text."
            )
        formats = ".txt, .csv, .html, .docx" if config.corpus.formatted else ".txt"
        reason = f"it is not {formats}, .jsonl or .parquet. If it is plain text, give it as DATA."
        read_names = set(content)
        unread = (name for name in names if not (name in read_names or documents.is_metadata(name)))
        examples.skipped = [
            *examples.skipped,
            *(Skipped(str(root / name), reason) for name in unread),
        ]
        return examples

    @classmethod
    def fit(cls, config: BertConfig, train: Split, reporter: Reporter) -> Mapping[str, bytes]:
        if config.corpus.drop_duplicates:
            train = without_duplicates(train)
        return fit_vocabulary(config, train, reporter)

    @classmethod
    def encode(
        cls, config: BertConfig, assets: Mapping[str, bytes], splits: Splits, reporter: Reporter
    ) -> Splits:
        subwords, objective = Subwords(assets[TOKENIZER]), config.objective
        if config.corpus.drop_duplicates and "train" in splits:
            splits = {**splits, "train": _drop_duplicates(splits["train"], config, reporter)}
        datasets = dict.fromkeys(dataset for split in splits.values() for dataset in split.sets)
        passages = {
            dataset: Passages(dataset, subwords, config.text, objective.max_text_tokens, reporter)
            for dataset in datasets
            if isinstance(dataset, Documents)
        }
        encoded: dict[Purpose, Split] = {}
        for purpose, split in splits.items():
            sets = [passages[dataset] for dataset in split.sets if isinstance(dataset, Documents)]
            masks = split.chosen()
            selected = np.concatenate(
                [dataset.per_passage(mask) for dataset, mask in zip(sets, masks, strict=True)]
            )
            if len(split) and not selected.any():
                raise TrainloomError(f"{split.name(0)} has no visible characters. Give other text.")
            if purpose == "valid":
                indices = np.flatnonzero(selected)
                stride = -(-len(indices) // config.validation.max_examples) or 1
                selected[:] = False
                selected[indices[::stride]] = True
            encoded[purpose] = Split(sets, selected)
            if purpose == "train" and objective.next_sentence:
                _require_pairs(encoded[purpose], sets, selected, reporter)
        return encoded


def _is_content(name: PurePath, formatted: bool) -> bool:
    return documents.is_text(name, formatted) and not documents.is_metadata(name)


def _drop_duplicates(train: Split, config: BertConfig, reporter: Reporter) -> Split:
    unique = without_duplicates(train)
    for name, kept in zip(config.train, unique.chosen(), strict=False):
        if not kept.any():
            raise TrainloomError(f"All of {name} repeats the data before it. Leave it out.")
    dropped = pluralize(len(train) - len(unique), "duplicate document")
    reporter.note(f"Dropped {dropped} from the training split.")
    return unique


def _require_pairs(
    split: Split, sets: Sequence[Passages], selected: np.ndarray, reporter: Reporter
) -> None:
    if split[0].document == split[len(split) - 1].document:
        raise TrainloomError(
            "There is one document to train on, and negative pairs need two. " + _NO_PAIRS
        )
    pairable = np.concatenate([dataset.per_passage(dataset.pairable()) for dataset in sets])
    if not (share := np.count_nonzero(pairable & selected) / len(split)):
        raise TrainloomError(f"No document has two sentences, so none gives a pair. {_NO_PAIRS}")
    if share < 0.5:
        reporter.warn(
            f"{1 - share:.0%} of the examples are single sentences, which give no pair. "
            "If lines belong together, set --corpus.layout."
        )
