"""Documents tokenized once into the cache, and cut into passages of whole sentences.

A block holds tokens end to end, and the offsets of its sentences and documents. A passage costs
one more offset, so the index of a very large corpus stays small.
"""

import bisect
import functools
import itertools
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from trainloom.engine.data.examples import Examples
from trainloom.engine.reporter import Reporter
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import entry
from trainloom.storage.jobs import divided
from trainloom.text import sentences
from trainloom.text.store import Documents
from trainloom.text.tokenizer import Subwords, TokenizerConfig

BATCH_CHARACTERS = 1 << 18
THREADS = 3  # they split sentences and write, while the tokenizer uses every core
_VERSION = 1


class Passage(NamedTuple):
    """Offsets index `tokens`, which holds the whole block."""

    tokens: np.ndarray
    sentences: np.ndarray
    start: int
    end: int
    document_start: int
    document_end: int
    document: tuple[int, int]  # a unique id: the data set's, and the document's index in it


class Block(NamedTuple):
    store: Arrays
    cuts: Arrays
    first: int  # the index of its first document


class Passages(Examples):
    def __init__(
        self,
        documents: Documents,
        subwords: Subwords,
        text_config: TokenizerConfig,
        max_tokens: int,
        reporter: Reporter,
    ) -> None:
        self.documents = documents
        self.identity = id(documents)
        splitting = text_config.language, text_config.splitter
        tasks = [
            (shard, int(first), bounds)
            for shard, first in zip(documents.shards, documents.shard_offsets, strict=False)
            for bounds in itertools.pairwise(shard.index["blocks"])
        ]

        def load_block(task: tuple[Arrays, int, tuple[int, int]]) -> Block:
            shard, first, bounds = task
            key = _VERSION, shard.path.stem, bounds, subwords.digest, splitting
            build = functools.partial(_tokenize, shard, bounds, subwords, text_config)
            store = Arrays.cached(entry("text", *key), build)
            cut = functools.partial(_cut, store, max_tokens)
            cuts = Arrays.cached(entry("text", *key, max_tokens), cut)
            return Block(store, cuts, first + store.index["first"])

        with reporter.task("Tokenizing", len(tasks)) as advance:
            self.blocks = divided(load_block, tasks, advance, THREADS)
        dtype = np.min_scalar_type(max_tokens)
        sizes = [np.diff(block.cuts.read("starts")).astype(dtype) for block in self.blocks]
        self._block_starts = np.cumsum([0, *map(len, sizes)])
        self.lengths = np.concatenate([np.zeros(0, dtype), *sizes])

    def __getitem__(self, index: int) -> Passage:
        block_index = int(self._block_starts.searchsorted(index, side="right")) - 1
        store, cuts, first = self.blocks[block_index]
        row = index - int(self._block_starts[block_index])
        start, end = cuts["starts"][row : row + 2].tolist()
        bounds = store["documents"]
        document = bisect.bisect_right(bounds, start) - 1
        offsets = start, end, int(bounds[document]), int(bounds[document + 1])
        return Passage(
            store["tokens"], store["sentences"], *offsets, (self.identity, first + document)
        )

    def name(self, index: int) -> str:
        return self.documents.name(self[index].document[1])

    def per_passage(self, per_document: np.ndarray) -> np.ndarray:
        """Repeats each document's entry of `per_document` for each of its passages."""
        parts = [per_document[:0]]
        for block in self.blocks:
            counts = block.cuts.read("counts")
            parts.append(np.repeat(per_document[block.first : block.first + len(counts)], counts))
        return np.concatenate(parts)

    def pairable(self) -> np.ndarray:
        """For each document, whether it has two sentences or passages."""
        pairable = np.zeros(len(self.documents), bool)
        for block in self.blocks:
            flags = block.cuts.read("pairable")
            pairable[block.first : block.first + len(flags)] |= flags
        return pairable

    def total(self, name: str) -> int:
        """The corpus's count of "sentences" or of "unknown" tokens."""
        return sum(block.store.index[name] for block in self.blocks)


def _tokenize(
    shard: Arrays,
    bounds: tuple[int, int],
    subwords: Subwords,
    config: TokenizerConfig,
    out: Appender,
) -> dict[str, Any]:
    starts = shard["starts"]
    first = bisect.bisect_right(starts, bounds[0]) - 1
    end = bisect.bisect_left(starts, bounds[1])
    edges = starts[first : end + 1].astype(np.int64).clip(*bounds) - bounds[0]
    raw = shard.read_bytes("text", *bounds)
    sentence_counts = array("q")  # for each document
    sentence_lengths = array("q")  # in tokens
    num_unknown = 0

    def texts() -> Iterator[str]:
        for start, stop in itertools.pairwise(edges.tolist()):
            sentence_counts.append(0)
            for paragraph in raw[start:stop].decode().split("\n"):
                # Byte-level tokenizers attach the space to the next word.
                gap = " " if sentence_counts[-1] else ""
                for sentence in sentences.split(paragraph, config.language, config.splitter):
                    sentence_counts[-1] += 1
                    yield gap + sentence.rstrip()
                    gap = " " if sentence[-1:].isspace() else ""

    dtype = np.min_scalar_type(len(subwords) - 1)
    for batch in _batches(texts()):
        encoded = subwords.encode(batch)
        sentence_lengths.extend(map(len, encoded))
        tokens = np.fromiter(itertools.chain.from_iterable(encoded), dtype)
        num_unknown += int(np.count_nonzero(tokens == subwords.ids["unk"]))
        out.add("tokens", tokens)
    offsets = np.append(0, np.cumsum(sentence_lengths)).astype(np.uint32)
    distinct = offsets[np.append(True, np.array(sentence_lengths) > 0)]
    out.add("sentences", distinct)
    out.add("documents", offsets[np.append(0, np.cumsum(sentence_counts))])
    return {"first": first, "sentences": len(distinct) - 1, "unknown": num_unknown}


def _batches(texts: Iterator[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text)) >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _cut(store: Arrays, max_tokens: int, out: Appender) -> dict[str, Any]:
    """Each passage takes as many sentences as fit. A longer sentence fills several passages."""
    offsets, documents = store.read("sentences"), store.read("documents")
    ends, starts = offsets.tolist(), [0]
    for last in documents[1:].tolist():
        while (start := starts[-1]) < last:
            end = ends[bisect.bisect_right(ends, min(start + max_tokens, last)) - 1]
            starts.append(end if end > start else start + max_tokens)
    passage_offsets = np.array(starts, np.uint32)
    passage_counts = np.diff(passage_offsets.searchsorted(documents))
    sentence_counts = np.diff(offsets.searchsorted(documents))
    out.add("starts", passage_offsets)
    out.add("counts", passage_counts.astype(np.uint32))
    out.add("pairable", (passage_counts > 1) | (sentence_counts > 1))
    return {}
