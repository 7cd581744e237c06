"""Trimming a tokenizer to a text, which it then tokenizes exactly as before."""

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer

from trainloom.errors import TrainloomError
from trainloom.text.character_checks import script_of
from trainloom.text.tokenizer import Subwords, finalize
from trainloom.text.vocabulary_mapping import entries_of

BATCH_TEXTS = 1000


def used_ids(subwords: Subwords, texts: Sequence[str]) -> set[int]:
    used: set[int] = set()
    for start in range(0, len(texts), BATCH_TEXTS):
        used.update(*subwords.encode(texts[start : start + BATCH_TEXTS]))
    return used


def trim(subwords: Subwords, texts: Sequence[str]) -> bytes:
    """Keeps the entries that `texts` use, and enough to spell any other word of their scripts."""
    scripts = {"", "LATIN", *map(script_of, set(itertools.chain.from_iterable(texts)))}
    kept = used_ids(subwords, texts) | subwords.tokenizer.get_added_tokens_decoder().keys()
    for id_, (spelling, _) in enumerate(entries_of(subwords)):
        text = spelling.decode(errors="replace")
        if len(spelling) < 2 or (
            len(text) == 1 and text != "\ufffd" and script_of(text) in scripts
        ):
            kept.add(id_)
    pieces = {subwords.pieces[id_] for id_ in kept}

    document = json.loads(subwords.tokenizer.to_str())
    model = document["model"]
    if model["type"] == "Unigram":
        unknown = subwords.pieces[model["unk_id"]] if model["unk_id"] is not None else None
        model["vocab"] = [entry for entry in model["vocab"] if entry[0] in pieces]
        model["unk_id"] = unknown and [piece for piece, _ in model["vocab"]].index(unknown)
    elif model["type"] in ("BPE", "WordPiece"):
        if model["type"] == "BPE":
            model["merges"] = _merges_towards(pieces, model)
            pieces.update(*model["merges"])
        in_order = sorted(pieces & model["vocab"].keys(), key=model["vocab"].__getitem__)
        model["vocab"] = {piece: id_ for id_, piece in enumerate(in_order)}
    else:
        raise TrainloomError(f"A {model['type']} tokenizer cannot be trimmed. Leave it whole.")
    # Loading gives each added token its id in the model, or else the next free one.
    return finalize(Tokenizer.from_str(json.dumps(document)), subwords.names)


def _merges_towards(pieces: set[str], model: dict[str, Any]) -> list[list[str]]:
    """The merges that lead to any of `pieces`, in their order."""
    prefix, ways = model["continuing_subword_prefix"] or "", defaultdict(list)
    for rank, (left, right) in enumerate(model["merges"]):
        ways[left + right.removeprefix(prefix)].append(rank)
    ranks, pending = [], list(pieces)
    while pending:
        for rank in ways.pop(pending.pop(), ()):
            ranks.append(rank)
            pending += model["merges"][rank]
    return [model["merges"][rank] for rank in sorted(ranks)]
