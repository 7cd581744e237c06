"""A run's tokenizer: its parent's, a named one or a new one, and trimmed if asked."""

import dataclasses
import json
from typing import TYPE_CHECKING

from trainloom.engine.data.assets import Assets, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.recipes.bert.config import BertConfig
from trainloom.storage.cache import digest, entry, read_memo, write_memo
from trainloom.text.store import sample
from trainloom.text.tokenizer import (
    TOKENIZER,
    TRAINABLE_TOKENIZERS,
    Subwords,
    open_tokenizer,
    train_tokenizer,
)
from trainloom.text.trimming import trim
from trainloom.text.vocabulary_mapping import map_vocabulary

if TYPE_CHECKING:
    from trainloom.engine.runs.saved_model import SavedModel

SAMPLE_BYTES_PER_TOKEN = 2000  # of tokenizer training text, per token of the vocabulary
TRIM_SAMPLE_BYTES = 1 << 26
MANY_ENTRIES = 100_000  # only a multilingual vocabulary has more
_VERSION = 1


def fit_vocabulary(config: BertConfig, train: Split, reporter: Reporter) -> Assets:
    parent = _parent(config) if config.init else None
    is_trimmed = False
    if parent and _has_same_tokenizer(parent, config):
        tokenizer, is_trimmed = parent.assets[TOKENIZER], parent.settings["text"].get("trim")
    elif config.text.tokenizer in TRAINABLE_TOKENIZERS:
        tokenizer = _trained(config, train, reporter)
    else:
        hint = "--text.size needs --text.tokenizer wordpiece or bpe."
        reporter.note(f"Using the tokenizer of {config.text.tokenizer} as it is. {hint}")
        tokenizer = open_tokenizer(config.text.tokenizer)
    if config.text.trim and not is_trimmed:
        subwords = Subwords(tokenizer)
        tokenizer = trim(subwords, sample(train, TRIM_SAMPLE_BYTES))
        reporter.note(f"Trimmed the vocabulary, which had {len(subwords):,} entries.")
    elif len(subwords := Subwords(tokenizer)) > MANY_ENTRIES:
        reporter.note(
            f"The vocabulary has {len(subwords):,} entries. For one language, --text.trim makes "
            "the model far smaller and its training faster."
        )
    if config.model.architecture == "transformers":
        _require_network(parent)
    if not parent:
        return {TOKENIZER: tokenizer}
    return _assets_after(parent, tokenizer, config, reporter)


def _parent(config: BertConfig) -> "SavedModel | None":
    from trainloom.engine.start.initial_weights import initial_of_same_recipe
    from trainloom.recipes.bert.importers import import_model

    return initial_of_same_recipe([import_model], config)


def _has_same_tokenizer(parent: "SavedModel", config: BertConfig) -> bool:
    from trainloom.engine.start.changes import model_differences

    changed = model_differences({"text": parent.settings["text"]}, config)
    return all(line.startswith(("--text.language", "--text.trim")) for line in changed)


def _trained(config: BertConfig, train: Split, reporter: Reporter) -> bytes:
    texts = sample(train, SAMPLE_BYTES_PER_TOKEN * max(config.text.size, 1000))
    memo = entry("text", _VERSION, dataclasses.asdict(config.text), list(map(digest, texts)))
    if not (content := read_memo(memo)):
        reporter.note(f"Training the tokenizer on {sum(map(len, texts)):,} characters.")
        content = train_tokenizer(texts, config.text).decode()
        write_memo(memo, content)
    return content.encode()


def _require_network(parent: "SavedModel | None") -> None:
    if not parent or parent.settings["model"]["architecture"] != "transformers":
        raise TrainloomError(
            "--model.architecture transformers is set by an --init model such as XLM-R. "
            "Leave it out."
        )


def _assets_after(
    parent: "SavedModel", tokenizer: bytes, config: BertConfig, reporter: Reporter
) -> Assets:
    from trainloom.models.bert_format import NETWORK

    assets, is_new = {TOKENIZER: tokenizer}, tokenizer != parent.assets[TOKENIZER]
    if is_new:
        reporter.note(str(map_vocabulary(Subwords(parent.assets[TOKENIZER]), Subwords(tokenizer))))
    if config.model.architecture == "transformers":
        from trainloom.models.encoder_files import for_tokenizer

        values = json.loads(parent.assets[NETWORK])
        assets[NETWORK] = to_asset(for_tokenizer(values, Subwords(tokenizer)) if is_new else values)
    return assets
