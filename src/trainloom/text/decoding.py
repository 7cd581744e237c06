"""Reading text files in any encoding, line ending and compression format."""

import codecs
import contextlib
import io
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from trainloom import limits
from trainloom.errors import TrainloomError
from trainloom.text.compression import BUFFER_BYTES, COMPRESSED, open_bytes

BLOCK_BYTES = 1 << 20
_FEW_CHARS = 4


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
        if encoding and _is_plain_ascii(sample):
            with open_bytes(path) as ahead:
                sample = _telling_block(iter(lambda: ahead.read(BUFFER_BYTES), b""), sample)
        yield io.TextIOWrapper(file, _choose_codec(sample, encoding, flag), errors, newline="")


def _decode(raw: bytes | bytearray, path: object, encoding: str | None, flag: str) -> str:
    blocks = (bytes(raw[at : at + BUFFER_BYTES]) for at in range(0, len(raw), BUFFER_BYTES))
    first = next(blocks, b"")
    sample = _telling_block(blocks, first) if encoding and _is_plain_ascii(first) else first
    codec = _choose_codec(sample, encoding, flag)
    try:
        return _plain_newlines(raw.decode(codec)).rstrip("\x1a")
    except UnicodeError as error:
        raise _not_text(error, path, 1, codec, flag) from None


def _is_plain_ascii(block: bytes) -> bool:
    return block.isascii() and b"\0" not in block


def _telling_block(blocks: Iterator[bytes], default: bytes) -> bytes:
    """The first block in which UTF-8 and a legacy encoding differ."""
    return next((block for block in blocks if not block.isascii()), default)


def _choose_codec(sample: bytes, encoding: str | None, flag: str) -> str:
    """The Unicode encoding that charset-normalizer finds in `sample`, or else the named one.

    The named one is not ranked with them, since valid UTF-8 in a rare script can lose to cp1251.
    Nor is any text too "chaotic": tables and IPA are.
    """
    from charset_normalizer import from_bytes

    named = _codec_name(encoding, flag) if encoding else "utf-8"
    candidates = ["utf_16", "utf_32"]  # these need a byte-order mark
    # Nearly any bytes decode as unmarked UTF-16, but only real UTF-16 is full of single zeros.
    has_zeros = sample[:400].replace(b"\0\0", b"").count(0) >= min(5, max(2, len(sample) // 8))
    if has_zeros and named.startswith(("utf-16-", "utf-32-")):
        candidates.append(named)
    elif has_zeros:
        candidates += ["utf_8", "utf_16_le", "utf_16_be"]
    elif named != "utf-8" and _is_rather_utf8(sample, named):
        named = "utf-8"
    if len(sample) >= BUFFER_BYTES and {*sample[-2:]} & {0xD8, 0xD9, 0xDA, 0xDB}:
        sample = sample[:-2]  # perhaps half of a surrogate pair
    matches = from_bytes(
        sample, threshold=math.inf, cp_isolation=candidates, preemptive_behaviour=False
    )
    if match := matches.best():
        return match.encoding.replace("_", "-")
    return "utf-8" if has_zeros else named


def _is_rather_utf8(sample: bytes, named: str) -> bool:
    """Whether a file is UTF-8, though the user has named another encoding.

    The library rejects UTF-8 for one damaged byte, which would garble all the rest. And it accepts
    a short word that is valid by chance, as cp1251's "Ні" and cp949's "치킨" are.
    """
    valid = sample.decode(errors="ignore").encode()
    non_ascii = valid.translate(None, bytes(range(128))).decode()
    if sample.isascii():
        return named.startswith(("utf-16", "utf-32")) and min(sample, default=9) >= ord("\t")
    if len(non_ascii) <= _FEW_CHARS and not re.search(
        "[\u0800-\uffff]|[A-Za-z]{2}", valid.decode()
    ):
        return valid == sample and bool(non_ascii.encode(named, "ignore"))
    return sample.startswith(codecs.BOM_UTF8) or len(non_ascii) > 4 * (len(sample) - len(valid))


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
