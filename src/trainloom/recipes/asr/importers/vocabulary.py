"""The symbol of each class of a transformers CTC model."""

import re
from pathlib import Path
from typing import Any

from trainloom.errors import TrainloomError
from trainloom.storage.files import read_json
from trainloom.text.tokenizer import parse_tokenizer

FILES = ("tokenizer_config.json", "vocab.json", "added_tokens.json", "tokenizer.json")
_SPECIAL = re.compile(r"<.+>|\[.+\]")
_SENTENCE_MARKS = ("<s>", "</s>")  # which the tokenizer adds to a vocabulary that lacks them


def classes(folder: Path, config: dict[str, Any], num_classes: int) -> list[str | None] | None:
    """The blank is "", and a special token None. None if the folder has no vocabulary."""
    tokenizer = read_json(folder / "tokenizer_config.json")
    if config["model_type"] == "omniasr_ctc":
        path, blank = folder / "tokenizer.json", config.get("blank_token_id")
        rows = parse_tokenizer(path.read_bytes(), str(path)).get_vocab() if path.exists() else {}
        space = " " if " " in rows else "▁"
    else:
        path, blank = folder / "vocab.json", config.get("pad_token_id")
        rows = _of_language(read_json(path), tokenizer.get("target_lang"), path)
        space = str(tokenizer.get("word_delimiter_token") or "|")
    if not (names := {row: name for name, row in rows.items() if isinstance(row, int)}):
        return None
    symbols = {
        row: " " if name == space else name
        for row, name in names.items()
        if not _SPECIAL.fullmatch(name)
    }
    added = {*read_json(folder / "added_tokens.json"), *_SENTENCE_MARKS} - rows.keys()
    if not max(symbols, default=0) < num_classes <= max(names) + 1 + len(added):
        raise TrainloomError(
            f"The output layer of {folder} has {num_classes:,} classes, and its {path.name} "
            f"{len(names):,}, so one belongs to another model or language. Copy both again. "
            "For MMS, add the adapter.LANGUAGE.safetensors of its target_lang."
        )
    symbols[blank or 0] = ""
    return [symbols.get(row) for row in range(num_classes)]


def _of_language(vocabulary: dict[str, Any], language: Any, path: Path) -> dict[str, Any]:
    """MMS has a vocabulary for each language."""
    if not (language and any(isinstance(rows, dict) for rows in vocabulary.values())):
        return vocabulary
    if not isinstance(rows := vocabulary.get(str(language)), dict):
        raise TrainloomError(
            f"{path} has no language {language}. Correct target_lang in tokenizer_config.json."
        )
    return rows
