"""Documents tokenized once into the cache, and cut into passages of whole sentences.

A block holds tokens end to end, and the offsets of its sentences and documents. A passage costs
one more offset, so the index of a very large corpus stays small.
"""

import bisect
import functools
import itertools
from array import array
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from trainloom.engine.data.examples import Examples
from trainloom.engine.reporter import Reporter
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import cache_folder, digest
from trainloom.text import sentences
from trainloom.text.store import Documents
from trainloom.text.tokenizer import Subwords

BATCH_CHARACTERS = 1 << 18
THREADS = 3  # they split sentences and write, while the tokenizer uses every core
_VERSION = 1


class Passage(NamedTuple):
    """Offsets count in `tokens`, which is the whole block's."""

    tokens: np.ndarray
    sentences: np.ndarray
    start: int
    end: int
    document_start: int
    document_end: int
    document: tuple[int, int]  # tells it from every other one


class Block(NamedTuple):
    store: Arrays
    cuts: Arrays
    first: int  # the number of its first document


class Passages(Examples):
    def __init__(
        self, documents: Documents, subwords: Subwords, language: str, room: int, reporter: Reporter
    ) -> None:
        self.documents, self.identity = documents, id(documents)
        tasks = [
            (shard, int(first), bounds)
            for shard, first in zip(documents.shards, documents.firsts, strict=False)
            for bounds in itertools.pairwise(shard.index["blocks"])
        ]

        def block(task: tuple[Arrays, int, tuple[int, int]]) -> Block:
            shard, first, bounds = task
            key = digest(_VERSION, shard.path.stem, bounds, subwords.digest, language)
            folder = cache_folder() / "text"
            build = functools.partial(_tokenize, shard, bounds, subwords, language)
            store = Arrays.cached(folder / f"{key:016x}.bin", build)
            cut = functools.partial(_cut, store, room)
            cuts = Arrays.cached(folder / f"{digest(key, room):016x}.bin", cut)
            return Block(store, cuts, first + store.index["first"])

        self.blocks: list[Block] = []
        pool = ThreadPoolExecutor(THREADS)
        try:
            with reporter.task("Tokenizing", len(tasks)) as advance:
                for one in pool.map(block, tasks):
                    self.blocks.append(one)
                    advance(len(self.blocks), "")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        narrow = np.min_scalar_type(room)
        sizes = [np.diff(one.cuts.read("starts")).astype(narrow) for one in self.blocks]
        self._firsts = np.cumsum([0, *map(len, sizes)])
        self.lengths = np.concatenate([np.zeros(0, narrow), *sizes])

    def __getitem__(self, index: int) -> Passage:
        number = int(self._firsts.searchsorted(index, side="right")) - 1
        (store, cuts, first), row = self.blocks[number], index - int(self._firsts[number])
        start, end = cuts["starts"][row : row + 2].tolist()
        at = bisect.bisect_right(bounds := store["documents"], start) - 1
        place = start, end, int(bounds[at]), int(bounds[at + 1])
        return Passage(store["tokens"], store["sentences"], *place, (self.identity, first + at))

    def name(self, index: int) -> str:
        return self.documents.name(self[index].document[1])

    def of(self, documents: np.ndarray) -> np.ndarray:
        """For each passage, the value of its document."""
        own = [(one.first, one.cuts.read("counts")) for one in self.blocks]
        parts = (np.repeat(documents[first : first + len(counts)], counts) for first, counts in own)
        return np.concatenate([documents[:0], *parts])

    def pairable(self) -> np.ndarray:
        """For each document, whether it has two sentences or passages."""
        found = np.zeros(len(self.documents), bool)
        for one in self.blocks:
            own = one.cuts.read("pairable")
            found[one.first : one.first + len(own)] |= own
        return found

    def total(self, name: str) -> int:
        """Of "sentences" or "unknown" tokens."""
        return sum(one.store.index[name] for one in self.blocks)


def _tokenize(
    shard: Arrays, bounds: tuple[int, int], subwords: Subwords, language: str, out: Appender
) -> dict[str, Any]:
    starts = shard["starts"]
    first, end = bisect.bisect_right(starts, bounds[0]) - 1, bisect.bisect_left(starts, bounds[1])
    edges = starts[first : end + 1].astype(np.int64).clip(*bounds) - bounds[0]
    raw = shard.read_bytes("text", *bounds)
    counts, sizes, unknown = array("q"), array("q"), 0  # of documents' sentences, and their tokens

    def texts() -> Iterator[str]:
        for a, b in itertools.pairwise(edges.tolist()):
            counts.append(0)
            for paragraph in raw[a:b].decode().split("\n"):
                gap = " " * bool(counts[-1])  # byte-level tokenizers count it to the next word
                for sentence in sentences.split(paragraph, language):
                    counts[-1] += 1
                    yield gap + sentence.rstrip()
                    gap = " " * sentence[-1:].isspace()

    dtype = np.min_scalar_type(len(subwords) - 1)
    for batch in _batches(texts()):
        encoded = subwords.encode(batch)
        sizes.extend(map(len, encoded))
        tokens = np.fromiter(itertools.chain.from_iterable(encoded), dtype)
        unknown += int(np.count_nonzero(tokens == subwords.ids["unk"]))
        out.add("tokens", tokens)
    offsets = np.append(0, np.cumsum(sizes)).astype(np.uint32)
    out.add("sentences", distinct := offsets[np.append(True, np.array(sizes) > 0)])
    out.add("documents", offsets[np.append(0, np.cumsum(counts))])
    return {"first": first, "sentences": len(distinct) - 1, "unknown": unknown}


def _batches(texts: Iterator[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text)) >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _cut(store: Arrays, room: int, out: Appender) -> dict[str, Any]:
    """Each passage takes as many sentences as fit. A longer sentence fills several passages."""
    offsets, documents = store.read("sentences"), store.read("documents")
    ends, starts = offsets.tolist(), [0]
    for last in documents[1:].tolist():
        while (start := starts[-1]) < last:
            end = ends[bisect.bisect_right(ends, min(start + room, last)) - 1]
            starts.append(end if end > start else start + room)
    out.add("starts", table := np.array(starts, np.uint32))
    counts, own = (np.diff(x.searchsorted(documents)) for x in (table, offsets))
    out.add("counts", counts.astype(np.uint32))
    out.add("pairable", (counts > 1) | (own > 1))
    return {}
