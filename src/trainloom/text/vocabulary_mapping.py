"""Which entries of a parent's tokenizer each entry of a new one should start from."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tokenizers import models, pre_tokenizers

from trainloom.text.tokenizer import BYTE_SPACE_MARK, CONTINUATION_PREFIX, SPACE_MARK, Subwords

# Byte-level BPE writes a printable byte as itself, and the others as U+0100 onwards.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + number): byte for number, byte in enumerate(_OTHERS)
}


class Entry(NamedTuple):
    spelling: bytes  # in UTF-8, without the tokenizer's marks
    begins_word: bool


class VocabularyMapping(NamedTuple):
    sources: list[list[int]]  # for each new entry, the old ones whose mean it starts from
    num_matched: int

    def __str__(self) -> str:
        unknown = self.sources.count([])
        composed = len(self.sources) - self.num_matched - unknown
        return (
            f"Of the {len(self.sources):,} entries of the vocabulary, {self.num_matched:,} keep "
            f"the parent's embedding, and {composed:,} start from the mean of their old pieces."
            + f" The parent cannot spell the other {unknown:,}."
            * bool(unknown)
        )


def entries_of(subwords: Subwords) -> list[Entry]:
    def spelling(piece: str, begins_word: bool) -> bytes:
        if subwords.word_mark == BYTE_SPACE_MARK and _BYTES.keys() >= set(piece):
            return bytes(map(_BYTES.__getitem__, piece[begins_word:]))
        if byte := re.fullmatch(r"<0x([0-9A-F]{2})>", piece):  # SentencePiece's byte fallback
            return bytes.fromhex(byte[1])
        if subwords.word_mark:
            return piece[begins_word:].replace(SPACE_MARK, " ").encode()
        return piece.removeprefix(CONTINUATION_PREFIX).encode()

    pairs = zip(subwords.pieces, subwords.begins_word.tolist(), strict=True)
    return [Entry(spelling(piece, begins_word), begins_word) for piece, begins_word in pairs]


def map_vocabulary(old: Subwords, new: Subwords) -> VocabularyMapping:
    """Entries match by their text and by whether they begin a word. Special ones match by role."""
    old_entries = entries_of(old)
    by_entry = {old_entries[id_]: id_ for id_ in old.ordinary.tolist()}
    by_piece = {piece: id_ for id_, piece in enumerate(old.pieces)}
    by_role = {new.ids[role]: old.ids[role] for role in new.ids}
    split_inside = _splitter_inside_words(old)
    sources, num_matched = [], 0
    for id_, (piece, entry) in enumerate(zip(new.pieces, entries_of(new), strict=True)):
        alike = old.word_mark == new.word_mark or new.special[id_]
        match = by_role.get(id_, by_piece.get(piece) if alike else by_entry.get(entry))
        if match is not None:
            sources.append([match])
            num_matched += 1
            continue
        text = entry.spelling.decode(errors="ignore")
        ids = old.encode([" " + text])[0] if entry.begins_word else split_inside(text)
        known = [source for source in ids if not old.special[source]]
        sources.append(known if any(old_entries[source].spelling for source in known) else [])
    return VocabularyMapping(sources, num_matched)


def _splitter_inside_words(subwords: Subwords) -> Callable[[str], list[int]]:
    """The tokenizer itself would take any text for the start of a word."""
    model, normalizer = subwords.tokenizer.model, subwords.tokenizer.normalizer
    if not subwords.word_mark:
        inner = {x: id_ for id_, x in enumerate(subwords.pieces) if not subwords.begins_word[id_]}
        bare = {piece.removeprefix(CONTINUATION_PREFIX): id_ for piece, id_ in inner.items()}
        unknown = subwords.names["unk"]
        model = models.WordPiece(bare | inner | {unknown: subwords.ids["unk"]}, unk_token=unknown)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)

    def split(text: str) -> list[int]:
        text = (normalizer.normalize_str(text) if normalizer else text).strip(f" {SPACE_MARK}")
        if text and subwords.word_mark == BYTE_SPACE_MARK:
            text = as_bytes.pre_tokenize_str(text)[0][0]
        return [token.id for token in model.tokenize(text)] if text else []

    return split
