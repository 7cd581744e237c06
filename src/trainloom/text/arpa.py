"""Reading and writing n-gram models in the ARPA text format."""

import array
import gzip
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from trainloom.errors import TrainloomError
from trainloom.limits import exceeded
from trainloom.storage import files
from trainloom.text.compression import open_bytes
from trainloom.text.decoding import read_head
from trainloom.text.ngram import END, SPECIALS, START, UNKNOWN, Level, NGrams

MAX_NGRAMS = 50_000_000  # reading takes about 200 bytes for each
MAX_ORDER = 64
MAX_HEADER_LINES = 10_000  # with any comments before \data\
_LN_10 = math.log(10)
_ADVICE = "Download or build it again."
_FIELD = re.compile(r"[^ \t]+")  # a word may hold other spaces, such as a no-break one


def is_arpa(path: Path) -> bool:
    """Decides from the first lines. Raises for a model that is too large or a KenLM binary."""
    try:
        with open_bytes(path) as file:
            is_binary = file.peek().startswith(b"mmap lm")
        head = read_head(path, 4096)
    except TrainloomError:
        return False  # reading it as text will report the error
    if is_binary:
        raise TrainloomError(f"{path} is a KenLM binary. Give the ARPA file that it was made from.")
    if is_model := "\\data\\" in head or ".arpa" in path.suffixes:
        _declared_counts(enumerate(head.split("\n"), 1), path)
    return is_model


def _declared_counts(lines: Iterator[tuple[int, str]], path: Path) -> dict[int, int]:
    """The header's number of n-grams for each order. Reads up to the first 1-gram."""
    declared: dict[int, int] = {}
    for number, line in itertools.islice(lines, MAX_HEADER_LINES):
        if line.strip() == "\\1-grams:":
            break
        if match := re.fullmatch(r"ngram +(\d+) *= *(\d+)", line.strip()):
            order, count = float(match[1]), float(match[2])  # `int` refuses very long numbers
            where = f"{path}:{number}"
            if order > MAX_ORDER:
                raise exceeded(where, "the order", str(MAX_ORDER), "Build a shorter model")
            if count + sum(declared.values()) > MAX_NGRAMS:
                raise exceeded(where, "the number of n-grams", f"{MAX_NGRAMS:,}", "Prune the model")
            declared[int(order)] = int(count)
    return declared


def parse_arpa(lines: Iterable[str], path: Path) -> NGrams:
    numbered = enumerate(lines, 1)
    declared = _declared_counts(numbered, path)
    if not declared.get(1):
        raise TrainloomError(f"{path} is not an ARPA file: it declares no 1-grams. {_ADVICE}")
    ids = {word: index for index, word in enumerate(SPECIALS)} | {"<UNK>": UNKNOWN}
    words = list(SPECIALS)
    order = 1
    grams, scores = [array.array("q")], [array.array("d")]
    for number, line in numbered:
        if not (fields := _FIELD.findall(line)):
            continue
        if fields == ["\\end\\"]:
            break
        if fields == [f"\\{order + 1}-grams:"] and order + 1 in declared:
            order += 1
            grams.append(array.array("q"))
            scores.append(array.array("d"))
        elif len(scores[-1]) == 2 * declared[order]:
            raise TrainloomError(
                f"{path}:{number}: the header declares only {declared[order]:,} {order}-grams, "
                f"and the next section should begin here. {_ADVICE}"
            )
        else:
            try:
                if order == 1 and ids.setdefault(fields[1], len(words)) == len(words):
                    words.append(fields[1])
                probability = float(fields[0])
                (backoff,) = map(float, fields[order + 1 :] or "0")
                if len(fields) <= order or not (probability <= 0 and backoff < 99):
                    raise ValueError
                grams[-1].extend([ids[word] for word in fields[1 : order + 1]])
                scores[-1].extend((max(probability, -99), max(backoff, -99)))
            except KeyError as word:
                raise TrainloomError(
                    f"{path}:{number}: {word} is not a 1-gram. {_ADVICE}"
                ) from None
            except (ValueError, IndexError):
                raise TrainloomError(
                    f"{path}:{number}: expected a log10 probability, {order} words "
                    f"and perhaps a back-off. {_ADVICE}"
                ) from None
    counts = {n: len(flat) // 2 for n, flat in enumerate(scores, 1) if flat}
    if not counts or counts != {n: count for n, count in declared.items() if count}:
        raise TrainloomError(f"{path} is cut off, or is not an ARPA file. {_ADVICE}")
    rows = [np.array(flat, np.int64).reshape(-1, n) for n, flat in enumerate(grams, 1)]
    values = [np.array(flat).reshape(-1, 2) * _LN_10 for flat in scores]
    return NGrams(words, list(_levels(rows, values, len(words))))


def _levels(rows: list[np.ndarray], values: list[np.ndarray], vocab_size: int) -> Iterator[Level]:
    """Builds each order's arrays, adding back the contexts that pruning has removed."""
    nodes = [np.zeros(len(grams), np.int64) for grams in rows]
    first_node = 1
    for n in range(len(rows)):
        keys = [nodes[m] * vocab_size + rows[m][:, n] for m in range(n, len(rows))]
        unique = np.unique(np.concatenate(keys)) if n else np.arange(vocab_size)
        nodes[n:] = [first_node + unique.searchsorted(order_keys) for order_keys in keys]
        probability, backoff = np.full(len(unique), np.nan), np.zeros(len(unique))
        probability[nodes[n] - first_node], backoff[nodes[n] - first_node] = values[n].T
        if n == 0:  # a closed vocabulary still has to let new words be written
            rarest = probability[probability > -90 * _LN_10].min(initial=-1.0)
            for word in (UNKNOWN, START, END):
                if not probability[word] > (-np.inf if word == START else -90 * _LN_10):
                    probability[word] = rarest
        yield Level(unique // vocab_size, unique % vocab_size, probability, backoff)
        first_node += len(unique)


def write_arpa(model: NGrams, path: Path) -> None:
    with (
        files.atomically(path) as draft,
        draft.open("wb") as raw,
        # Without a name or a time in gzip's header, the same model gives the same bytes.
        gzip.GzipFile("", "wb", fileobj=raw, mtime=0) if path.suffix == ".gz" else raw as stream,
        io.TextIOWrapper(stream, encoding="utf-8", newline="\n") as file,
    ):
        file.write("\\data\\\n")
        file.writelines(f"ngram {n}={len(level.word)}\n" for n, level in enumerate(model.levels, 1))
        names, first_node = [""], 0
        for n, level in enumerate(model.levels, 1):
            pairs = zip((level.context - first_node).tolist(), level.word.tolist(), strict=True)
            first_node += len(names)
            names = [f"{names[c]} {model.words[w]}" for c, w in pairs]
            file.write(f"\n\\{n}-grams:\n")
            rows = zip(level.probability / _LN_10, names, level.backoff / _LN_10, strict=True)
            for probability, name, backoff in rows:
                tail = f"\t{backoff:.6f}" if n < len(model.levels) else ""
                file.write(f"{probability:.6f}\t{name[1:]}{tail}\n")
        file.write("\n\\end\\\n")
