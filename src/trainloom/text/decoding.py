"""Text files as editors and spreadsheets really save them."""

import codecs
import gzip
import re
import zlib
from pathlib import Path

from trainloom.errors import TrainloomError

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_lines(path: Path, encoding: str | None, encoding_flag: str) -> list[str]:
    """A file's lines. A legacy encoding is never guessed: the error names `encoding_flag`."""
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise TrainloomError(f"{path} is not a whole gzip file. Copy it again.") from None
    except FileNotFoundError:
        raise TrainloomError(f"{path} does not exist. Add it, or correct its name.") from None
    except OSError as error:
        raise TrainloomError(f"{path}: {error.strerror}. Make it readable.") from None
    return decode_lines(raw, path, encoding, encoding_flag)


def decode_lines(raw: bytes, path: object, encoding: str | None, encoding_flag: str) -> list[str]:
    marked = next((name for bom, name in _BOMS.items() if raw.startswith(bom)), None)
    chosen = marked or encoding or _unmarked(raw)
    try:
        text = raw.decode(chosen)
    except LookupError:
        raise TrainloomError(f"{encoding_flag} {chosen} is unknown. Try cp1251 or cp949.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise TrainloomError(
            f"{path}:{line}: not {chosen.upper()} text. Save the file as UTF-8, "
            f"or name its encoding, as in {encoding_flag} cp1251 (Cyrillic) or cp949 (Korean)."
        ) from None
    # str.splitlines would also break at U+2028 and form feeds, which can be inside a transcript.
    return [line.lstrip("\ufeff") for line in re.split(r"\r*\n|\r", text.rstrip("\x1a"))]


def _unmarked(raw: bytes) -> str:
    """UTF-8 text has no zero bytes, while every ASCII character of UTF-16 brings one."""
    even, odd = raw[0:400:2].count(0), raw[1:400:2].count(0)
    return "utf-8" if abs(even - odd) < 5 else "utf-16-le" if odd > even else "utf-16-be"
