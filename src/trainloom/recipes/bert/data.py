"""Reading a corpus as documents, fitting its tokenizer, and encoding it as passages."""

import dataclasses
import json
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
from trainloom.storage import files
from trainloom.storage.cache import cache_folder, digest, read_cached_json
from trainloom.text import documents
from trainloom.text.store import Documents, sample
from trainloom.text.tokenizer import TOKENIZER, TRAINED, Subwords, open_tokenizer, train_tokenizer

SAMPLE_BYTES = 2000  # for each entry of the vocabulary
_VERSION = 1
_NO_PAIRS = "Check --corpus.layout, or train without pairs: --objective.next-sentence false."


class BertReader(Reader[BertConfig]):
    unit = "tokens"

    @classmethod
    def hub_files(cls, name: str, files: list[str]) -> Sequence[str]:
        found = [file for file in files if _is_content(PurePath(file)) and file[0] != "."]
        folders = sorted({file.split("/")[0] for file in found if "/" in file})
        if len(folders) > 10:  # one for each language, most likely
            raise TrainloomError(
                f"{name} has {len(folders):,} parts: {abridge(folders)}. "
                f"Name one, as in {name}/{folders[0]}."
            )
        return found

    @classmethod
    def read(
        cls, config: BertConfig, path: Path, purpose: Purpose, reporter: Reporter
    ) -> Documents:
        root, names, content = path.parent, [], [PurePath(path.name)]
        if path.is_dir():
            root, names = path, [file.relative_to(path) for file in documents.list_files(path)]
            content = list(filter(_is_content, names))
        splits = documents.by_split(content)

        def of(split: Purpose) -> Documents:
            paths = [root / name for name in splits.get(split, [])]
            return Documents(paths, config.corpus, reporter)

        wanted: list[Purpose] = [purpose, "test" if purpose == "valid" else "valid"]
        if purpose == "train" and "train" in splits:
            found = of("train")
            valid = of("valid")
            found.valid = valid if len(valid) else None
            for split in sorted(splits.keys() - {"train"}):
                reporter.note(f"Held out as {split}: {abridge(map(str, splits[split]), 3)}.")
            found.reserved = [int(one) for own in (valid, of("test")) for one in own.groups]
        else:
            found = of(chosen := next(filter(splits.get, [*wanted, *splits]), purpose))
            purpose = chosen
        part = f"the {purpose} split of " * (len(splits) > 1)
        layouts = (
            f"{pluralize(count, 'file')} with {documents.LAYOUTS[layout]}"
            for layout, count in found.layouts.items()
        )
        reporter.note(f"Reading {part}{path}: {'; '.join(layouts) or 'no text files'}.")
        why = "it is not .txt, .jsonl or .parquet. If it is plain text, give it as DATA."
        unread = (name for name in names if not (_is_content(name) or documents.is_metadata(name)))
        found.skipped = [*found.skipped, *(Skipped(str(root / name), why) for name in unread)]
        return found

    @classmethod
    def fit(cls, config: BertConfig, train: Split, reporter: Reporter) -> Mapping[str, bytes]:
        if config.init and (inherited := _inherited(config)):
            return inherited
        if config.text.tokenizer not in TRAINED:
            cure = "--text.size needs --text.tokenizer wordpiece or bpe."
            reporter.note(f"Using the tokenizer of {config.text.tokenizer} as it is. {cure}")
            return {TOKENIZER: open_tokenizer(config.text.tokenizer)}
        texts = sample(train, SAMPLE_BYTES * max(config.text.size, 1000))
        key = digest(_VERSION, dataclasses.asdict(config.text), list(map(digest, texts)))
        if not (content := read_cached_json(memo := cache_folder() / "text" / f"{key:016x}.json")):
            reporter.note(f"Training the tokenizer on {sum(map(len, texts)):,} characters.")
            content = train_tokenizer(texts, config.text).decode()
            files.write_bytes(memo, json.dumps(content).encode())
        return {TOKENIZER: content.encode()}

    @classmethod
    def encode(
        cls, config: BertConfig, assets: Mapping[str, bytes], splits: Splits, reporter: Reporter
    ) -> Splits:
        subwords, objective = Subwords(assets[TOKENIZER]), config.objective
        passages = {
            own: Passages(own, subwords, config.text.language, objective.room, reporter)
            for own in dict.fromkeys(own for split in splits.values() for own in split.sets)
            if isinstance(own, Documents)
        }
        encoded: dict[Purpose, Split] = {}
        for purpose, split in splits.items():
            sets = [passages[own] for own in split.sets if isinstance(own, Documents)]
            masks = split.chosen()
            chosen = np.concatenate([own.of(mask) for own, mask in zip(sets, masks, strict=True)])
            if len(split) and not chosen.any():
                raise TrainloomError(f"{split.name(0)} has no visible characters. Give other text.")
            if purpose == "valid":
                every = np.flatnonzero(chosen)
                chosen[:] = False
                chosen[every[:: -(-len(every) // config.validation.max_examples) or 1]] = True
            encoded[purpose] = Split(sets, chosen)
            if purpose == "train" and objective.next_sentence:
                _require_pairs(encoded[purpose], sets, chosen, reporter)
        return encoded


def _is_content(name: PurePath) -> bool:
    return documents.is_text(name) and not documents.is_metadata(name)


def _inherited(config: BertConfig) -> Mapping[str, bytes]:
    """The tokenizer of the --init model, unless the settings ask for another."""
    from trainloom.engine.start.changes import model_differences
    from trainloom.engine.start.initial_weights import initial_of_same_recipe
    from trainloom.recipes.bert.importers import import_model

    if not (saved := initial_of_same_recipe([import_model], config)):
        return {}
    changed = model_differences({"text": saved.settings["text"]}, config)
    return {} if any("--text.language" not in line for line in changed) else saved.assets


def _require_pairs(
    split: Split, sets: Sequence[Passages], chosen: np.ndarray, reporter: Reporter
) -> None:
    if split[0].document == split[len(split) - 1].document:
        raise TrainloomError(
            "Besides any that is held out there is one document, and false pairs need two. "
            + _NO_PAIRS
        )
    pairable = np.concatenate([own.of(own.pairable()) for own in sets])
    if not (share := np.count_nonzero(pairable & chosen) / len(split)):
        raise TrainloomError(f"No document has two sentences, so none gives a pair. {_NO_PAIRS}")
    if share < 0.5:
        reporter.warn(
            f"{1 - share:.0%} of the examples are lone sentences, which give no pair. "
            "If lines belong together, set --corpus.layout."
        )
