"""Text files as editors and spreadsheets really save them."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from trainloom.errors import TrainloomError

BLOCK_BYTES = 1 << 20
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_lines(path: Path, encoding: str | None, encoding_flag: str) -> list[str]:
    """A file's lines. A legacy encoding is never guessed: the error names `encoding_flag`."""
    return list(stream_lines(path, encoding, encoding_flag))


def stream_lines(path: Path, encoding: str | None, encoding_flag: str) -> Iterator[str]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield from _lines(file, path, encoding, encoding_flag)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise TrainloomError(f"{path} is not a whole gzip file. Copy it again.") from None
    except FileNotFoundError:
        raise TrainloomError(f"{path} does not exist. Add it, or correct its name.") from None
    except OSError as error:
        raise TrainloomError(f"{path}: {error.strerror}. Make it readable.") from None


def decode_lines(raw: bytes, path: object, encoding: str | None, encoding_flag: str) -> list[str]:
    return list(_lines(io.BytesIO(raw), path, encoding, encoding_flag))


def _lines(
    file: io.BufferedIOBase, path: object, encoding: str | None, encoding_flag: str
) -> Iterator[str]:
    raw = file.read(BLOCK_BYTES)
    marked = next((name for bom, name in _BOMS.items() if raw.startswith(bom)), None)
    chosen, done, open_line = marked or encoding or _unmarked(raw), 0, ""
    try:
        b" ".decode(chosen, "ignore")  # refuses a codec that is not for text, such as hex
    except LookupError:
        raise TrainloomError(f"{encoding_flag} {chosen} is unknown. Try cp1251 or cp949.") from None
    decoder = codecs.getincrementaldecoder(chosen)()
    while True:
        ahead = file.read(max(BLOCK_BYTES, len(open_line)))
        try:
            text = open_line + decoder.decode(raw, final=not ahead)
        except UnicodeError as error:
            line = done + raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise TrainloomError(
                f"{path}:{line}: not {chosen.upper()} text. Save the file as UTF-8, "
                f"or name its encoding, as in {encoding_flag} cp1251 (Cyrillic) or cp949 (Korean)."
            ) from None
        whole = text.rstrip("\r" if ahead else "\x1a")
        # str.splitlines would also break at U+2028 and form feeds, which can be inside a text.
        lines = re.split(r"\r*\n|\r", whole)
        open_line = lines.pop() + text[len(whole) :] if ahead else ""
        yield from (line.lstrip("\ufeff") for line in lines)
        if not (raw := ahead):
            return
        done += len(lines)


def _unmarked(raw: bytes) -> str:
    """UTF-8 text has no zero bytes, while every ASCII character of UTF-16 brings one."""
    even, odd = raw[0:400:2].count(0), raw[1:400:2].count(0)
    return "utf-8" if abs(even - odd) < 5 else "utf-16-le" if odd > even else "utf-16-be"
