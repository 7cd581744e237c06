"""Text files as editors and spreadsheets really save them."""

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


PACKED: dict[str, tuple[str, Callable[[Path], Any]]] = {
    ".gz": ("gzip", gzip.open),
    ".bz2": ("bzip2", bz2.open),
    ".xz": ("xz", lzma.open),
    **dict.fromkeys((".zst", ".zstd"), ("zstd", _zstd)),
}


def inner_suffix(path: Path) -> str:
    """'.txt' for a.TXT and a.txt.gz."""
    return (Path(path.stem) if path.suffix.lower() in PACKED else path).suffix.lower()


def read_lines(path: Path, encoding: str | None, encoding_flag: str) -> list[str]:
    """A file's lines. A legacy encoding is never guessed: the error names `encoding_flag`."""
    return [line for _, line in stream_parts(path, encoding, encoding_flag)]


def stream_parts(
    path: Path,
    encoding: str | None,
    encoding_flag: str,
    cut: Callable[[str], list[str]] | None = None,
) -> Iterator[tuple[int, str]]:
    """Numbered lines. With `cut`, which divides a line that outgrows a block, memory is bounded,
    and an invalid byte b becomes the lone surrogate U+DC00 + b, for the caller to report.
    """
    with _opened(path) as file:
        yield from _lines(file, path, encoding, encoding_flag, cut)


def decode_lines(raw: bytes, path: object, encoding: str | None, encoding_flag: str) -> list[str]:
    return [line for _, line in _lines(io.BytesIO(raw), path, encoding, encoding_flag)]


def encoding_cure(flag: str) -> str:
    return (
        "Save the file as UTF-8, "
        f"or name its encoding, as in {flag} cp1251 (Cyrillic) or cp949 (Korean)."
    )


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[io.BufferedIOBase]:
    packing, unpack = PACKED.get(path.suffix.lower(), ("text", lambda path: path.open("rb")))
    try:
        with unpack(path) as file:
            yield file
    except FileNotFoundError:
        raise TrainloomError(f"{path} does not exist. Add it, or correct its name.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if cause := getattr(error, "strerror", None):
            raise TrainloomError(f"{path}: {cause}. Make it readable.") from None
        raise TrainloomError(f"{path} is not a whole {packing} file. Copy it again.") from None


def _lines(
    file: io.BufferedIOBase,
    path: object,
    encoding: str | None,
    encoding_flag: str,
    cut: Callable[[str], list[str]] | None = None,
) -> Iterator[tuple[int, str]]:
    raw = file.read(BLOCK_BYTES)
    marked = next((name for bom, name in _BOMS.items() if raw.startswith(bom)), None)
    chosen, done, open_line = marked or encoding or _unmarked(raw), 0, ""
    try:
        b" ".decode(chosen, "ignore")  # refuses a codec that is not for text, such as hex
    except LookupError:
        raise TrainloomError(f"{encoding_flag} {chosen} is unknown. Try cp1251 or cp949.") from None
    decoder = codecs.getincrementaldecoder(chosen)("surrogateescape" if cut else "strict")
    while True:
        ahead = file.read(max(BLOCK_BYTES, len(open_line)))
        try:
            text = open_line + decoder.decode(raw, final=not ahead)
        except UnicodeError as error:
            line = done + raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise TrainloomError(
                f"{path}:{line}: not {chosen.upper()} text. {encoding_cure(encoding_flag)}"
            ) from None
        whole = text.rstrip("\r" if ahead else "\x1a")
        # str.splitlines would also break at U+2028 and form feeds, which can be inside a text.
        lines = re.split(r"\r*\n|\r", whole) if "\r" in whole else whole.split("\n")
        open_line = lines.pop() + text[len(whole) :] if ahead else ""
        yield from enumerate((line.lstrip("\ufeff") for line in lines), done + 1)
        if not (raw := ahead):
            return
        done += len(lines)
        if cut and len(open_line) > BLOCK_BYTES:
            *parts, open_line = cut(open_line)
            yield from ((done + 1, part) for part in parts)


def _unmarked(raw: bytes) -> str:
    """UTF-8 text has no zero bytes, while every ASCII character of UTF-16 brings one."""
    even, odd = raw[0:400:2].count(0), raw[1:400:2].count(0)
    return "utf-8" if abs(even - odd) < 5 else "utf-16-le" if odd > even else "utf-16-be"
