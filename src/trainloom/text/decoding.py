"""Reading text files in any encoding, line ending and compression format."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from trainloom.errors import TrainloomError

BLOCK_BYTES = 1 << 20
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def _zstd(path: Path) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(path.open("rb"), "zstd")


COMPRESSED: dict[str, tuple[str, Callable[[Path], Any]]] = {
    ".gz": ("gzip", gzip.open),
    ".bz2": ("bzip2", bz2.open),
    ".xz": ("xz", lzma.open),
    **dict.fromkeys((".zst", ".zstd"), ("zstd", _zstd)),
}


def inner_suffix(path: Path) -> str:
    """'.txt' for a.TXT and a.txt.gz."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def read_lines(path: Path, encoding: str | None, encoding_flag: str) -> list[str]:
    """A file's lines. A legacy encoding is never guessed: the error names `encoding_flag`."""
    return [line for _, line in stream_parts(path, encoding, encoding_flag)]


def stream_parts(
    path: Path,
    encoding: str | None,
    encoding_flag: str,
    cut: Callable[[str], list[str]] | None = None,
) -> Iterator[tuple[int, str]]:
    """Yields (line number, text).

    With `cut`, which splits a line that outgrows a block, memory is bounded, and an invalid byte b
    becomes the lone surrogate U+DC00 + b, for the caller to report.
    """
    with _open(path) as file:
        yield from _lines(file, path, encoding, encoding_flag, cut)


def decode_lines(raw: bytes, path: object, encoding: str | None, encoding_flag: str) -> list[str]:
    return [line for _, line in _lines(io.BytesIO(raw), path, encoding, encoding_flag)]


def encoding_advice(flag: str) -> str:
    return (
        "Save the file as UTF-8, "
        f"or name its encoding, as in {flag} cp1251 (Cyrillic) or cp949 (Korean)."
    )


@contextlib.contextmanager
def _open(path: Path) -> Iterator[io.BufferedIOBase]:
    format_name, opener = COMPRESSED.get(
        path.suffix.lower(), ("text", lambda path: path.open("rb"))
    )
    try:
        with opener(path) as file:
            yield file
    except FileNotFoundError:
        raise TrainloomError(f"{path} does not exist. Add it, or correct its name.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if cause := getattr(error, "strerror", None):
            raise TrainloomError(f"{path}: {cause}. Make it readable.") from None
        raise TrainloomError(f"{path} is not a whole {format_name} file. Copy it again.") from None


def _lines(
    file: io.BufferedIOBase,
    path: object,
    encoding: str | None,
    encoding_flag: str,
    cut: Callable[[str], list[str]] | None = None,
) -> Iterator[tuple[int, str]]:
    raw = file.read(BLOCK_BYTES)
    bom_encoding = next((name for bom, name in _BOMS.items() if raw.startswith(bom)), None)
    codec = bom_encoding or encoding or _sniff_encoding(raw)
    lines_read = 0
    partial_line = ""
    try:
        b" ".decode(codec, "ignore")  # refuses a codec that is not for text, such as hex
    except LookupError:
        raise TrainloomError(f"{encoding_flag} {codec} is unknown. Try cp1251 or cp949.") from None
    decoder = codecs.getincrementaldecoder(codec)("surrogateescape" if cut else "strict")
    while True:
        next_block = file.read(max(BLOCK_BYTES, len(partial_line)))
        try:
            text = partial_line + decoder.decode(raw, final=not next_block)
        except UnicodeError as error:
            line = lines_read + raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise TrainloomError(
                f"{path}:{line}: not {codec.upper()} text. {encoding_advice(encoding_flag)}"
            ) from None
        body = text.rstrip("\r" if next_block else "\x1a")
        # str.splitlines would also break at U+2028 and form feeds, which can be inside a text.
        lines = re.split(r"\r*\n|\r", body) if "\r" in body else body.split("\n")
        partial_line = lines.pop() + text[len(body) :] if next_block else ""
        yield from enumerate((line.lstrip("\ufeff") for line in lines), lines_read + 1)
        if not (raw := next_block):
            return
        lines_read += len(lines)
        if cut and len(partial_line) > BLOCK_BYTES:
            *parts, partial_line = cut(partial_line)
            yield from ((lines_read + 1, part) for part in parts)


def _sniff_encoding(raw: bytes) -> str:
    """UTF-8 or UTF-16, without a BOM: only UTF-16 has zero bytes, one per ASCII character."""
    even, odd = raw[0:400:2].count(0), raw[1:400:2].count(0)
    return "utf-8" if abs(even - odd) < 5 else "utf-16-le" if odd > even else "utf-16-be"
