"""Reading text files in any encoding, line ending and compression format."""

import codecs
import contextlib
import io
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

from trainloom import limits
from trainloom.errors import TrainloomError
from trainloom.text.compression import BUFFER_BYTES, COMPRESSED, open_bytes

BLOCK_BYTES = 1 << 20
# Ends at a character's end in all of them: at a multiple of four bytes, after an ASCII byte.
_WHOLE_CHARACTERS = re.compile(rb"(?s)(?:....)*..[^\xd8-\xdb][\0-\x7f]")


def inner_suffix(path: Path) -> str:
    """'.txt' for a.TXT and a.txt.gz."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def read_text(
    path: Path, encoding: str | None, encoding_flag: str, max_bytes: int = limits.MAX_LISTING_BYTES
) -> str:
    """A whole file, with "\\n" for every line ending.

    A legacy encoding is never guessed: the error names `encoding_flag`.
    """
    with open_bytes(path) as file:
        raw = bytearray()
        size = path.stat().st_size
        while size <= max_bytes and (block := file.read(BUFFER_BYTES)):
            raw += block
            size = max(size, len(raw))
    if size > max_bytes:
        raise limits.exceeded(path, "the text", _in_units(max_bytes), "Split it into smaller files")
    return _decode(raw, path, encoding, encoding_flag)


def read_lines(path: Path, encoding: str | None, encoding_flag: str) -> list[str]:
    return _split_lines(read_text(path, encoding, encoding_flag), path)


def stream_lines(path: Path, encoding: str | None, encoding_flag: str) -> Iterator[str]:
    """As `read_lines`, without holding the file."""
    size, limit = 0, limits.MAX_LISTING_BYTES
    for number, line in stream_parts(path, encoding, encoding_flag):
        size += len(line) + 1
        if size > limit or (number == 1 and path.stat().st_size > limit):
            raise limits.exceeded(path, "the text", _in_units(limit), "Split it into smaller files")
        yield line


def decode_lines(raw: bytes, path: object, encoding: str | None, encoding_flag: str) -> list[str]:
    return _split_lines(_decode(raw, path, encoding, encoding_flag), path)


def read_head(path: Path, num_bytes: int) -> str:
    """The start of a file, for telling its layout. Bytes that are not Unicode become U+FFFD."""
    with open_bytes(path) as file:
        codec = _choose_codec(file.peek(), None, "")
        return _plain_newlines(file.read(num_bytes).decode(codec, "replace"))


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
    with _open_text(path, encoding, encoding_flag, "surrogateescape" if cut else "strict") as file:
        number, line, after_return = 1, "", False
        try:
            while piece := file.readline(max(BLOCK_BYTES, len(line))):
                # Python's csv module ends lines with \r\r\n on Windows.
                is_same_ending = after_return and piece in ("\r\n", "\n")
                after_return = piece[-1] == "\r"
                if is_same_ending:
                    continue
                if len(line := line + piece) > limits.MAX_LINE_BYTES:
                    raise _long_line(path, number)
                if piece[-1] in "\r\n":
                    yield number, line.rstrip("\r\n").lstrip("\ufeff")
                    number, line = number + 1, ""
                elif cut and len(line) >= BLOCK_BYTES:
                    *parts, line = cut(line.lstrip("\ufeff"))
                    yield from ((number, part) for part in parts)
        except UnicodeError as error:
            raise _not_text(error, path, number, file.encoding, encoding_flag) from None
        yield number, line.rstrip("\x1a").lstrip("\ufeff")


def encoding_advice(flag: str) -> str:
    return (
        "Save the file as UTF-8, "
        f"or name its encoding, as in {flag} cp1251 (Cyrillic) or cp949 (Korean)."
    )


@contextlib.contextmanager
def _open_text(path: Path, encoding: str | None, flag: str, errors: str) -> Iterator[TextIO]:
    with open_bytes(path) as file:
        sample = file.peek()
        if encoding:
            with open_bytes(path) as ahead:
                sample = _sample(ahead)
        yield io.TextIOWrapper(file, _choose_codec(sample, encoding, flag), errors, newline="")


def _decode(raw: bytes | bytearray, path: object, encoding: str | None, flag: str) -> str:
    codec = _choose_codec(_sample(io.BytesIO(raw)), encoding, flag)
    try:
        return _plain_newlines(raw.decode(codec)).rstrip("\x1a")
    except UnicodeError as error:
        raise _not_text(error, path, 1, codec, flag) from None


def _sample(file: BinaryIO) -> bytes:
    """The first block that is not plain ASCII, since only that can tell encodings apart."""
    blocks = iter(lambda: file.read(BUFFER_BYTES), b"")
    return next((block for block in blocks if not block.isascii() or b"\0" in block), b"")


def _choose_codec(sample: bytes, encoding: str | None, flag: str) -> str:
    """What charset-normalizer finds, when held to Unicode and the encoding that the user names."""
    from charset_normalizer import from_bytes

    named = _codec_name(encoding, flag) if encoding else "utf-8"
    # Almost any bytes decode as UTF-16 without a byte-order mark, but no other text has zeros.
    unmarked = ["utf_16_le", "utf_16_be"] if b"\0" in sample else []
    if len(sample) >= BUFFER_BYTES and (whole := _WHOLE_CHARACTERS.match(sample)):
        sample = whole[0]
    candidates = ["utf_8", "utf_16", "utf_32", *unmarked, named]
    threshold = math.inf if unmarked else 0.2  # of "chaos", which rare scripts seem to be
    match = from_bytes(
        sample, threshold=threshold, cp_isolation=candidates, preemptive_behaviour=False
    ).best()
    return match.encoding.replace("_", "-") if sample and match else named


def _codec_name(encoding: str, flag: str) -> str:
    try:
        b"a   ".decode(encoding, "ignore")  # refuses a codec that is not for text, such as hex
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise TrainloomError(f"{flag} {encoding} is unknown. Try cp1251 or cp949.") from None


def _plain_newlines(text: str) -> str:
    """Also drops the byte-order marks that joined files have at the starts of lines."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    text = newlines.decode(text.replace("\r\r\n", "\n"), final=True)
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff")


def _split_lines(text: str, path: object) -> list[str]:
    lines = text.split("\n")  # splitlines would also break at U+2028, which can be inside a text
    if (
        len(text) > limits.MAX_LINE_BYTES
        and len(line := max(lines, key=len)) > limits.MAX_LINE_BYTES
    ):
        raise _long_line(path, lines.index(line) + 1)
    return lines


def _not_text(
    error: UnicodeError, path: object, line: int, codec: str, flag: str
) -> TrainloomError:
    if isinstance(error, UnicodeDecodeError):
        line += error.object.count(b"\n", 0, error.start)
    return TrainloomError(f"{path}:{line}: not {codec.upper()} text. {encoding_advice(flag)}")


def _long_line(path: object, number: int) -> TrainloomError:
    limit = _in_units(limits.MAX_LINE_BYTES)
    return limits.exceeded(f"{path}:{number}", "the line", limit, "Write one record a line")


def _in_units(num_bytes: int) -> str:
    if num_bytes >= limits.GIB:
        return f"{num_bytes / limits.GIB:g} GiB"
    return f"{num_bytes / limits.MIB:g} MiB"
