"""Opening a file that may be compressed, within the limit on expansion."""

import bz2
import contextlib
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from trainloom import limits
from trainloom.errors import TrainloomError
from trainloom.storage import watch

BUFFER_BYTES = 1 << 16
_ORDINARY_EXPANSION = 10


def _zstd(file: BinaryIO) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


COMPRESSED: dict[str, tuple[str, Callable[[BinaryIO], Any]]] = {
    ".gz": ("gzip", gzip.open),
    ".bz2": ("bzip2", bz2.open),
    ".xz": ("xz", lzma.open),
    **dict.fromkeys((".zst", ".zstd"), ("zstd", _zstd)),
}


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """The decompressed content. `peek()` gives its first `BUFFER_BYTES`."""
    format_name, decompress = COMPRESSED.get(path.suffix.lower(), ("text", None))
    watch.file(path)
    try:
        with path.open("rb", BUFFER_BYTES) as file:
            if decompress is None:
                assert isinstance(file, io.BufferedReader)
                yield file
                return
            with path.open("rb") as probed:
                _Decompressed(path, probed, decompress).probe()
            yield io.BufferedReader(_Decompressed(path, file, decompress), BUFFER_BYTES)
    except FileNotFoundError:
        raise TrainloomError(f"{path} does not exist. Add it, or correct its name.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if cause := getattr(error, "strerror", None):
            raise TrainloomError(f"{path}: {cause}. Make it readable.") from None
        raise TrainloomError(
            f"{path} is not a complete {format_name} file. Copy it again."
        ) from None


class _Decompressed(io.RawIOBase):
    def __init__(self, path: Path, file: BinaryIO, decompress: Callable[[BinaryIO], Any]) -> None:
        self.path, self.file, self.stream = path, file, decompress(file)
        self.num_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self.stream.read(len(buffer))
        self.num_bytes += len(block)
        allowed = max(limits.EXPANSION_FLOOR_BYTES, limits.MAX_EXPANSION * self.file.tell())
        if self.num_bytes > allowed:
            raise limits.exceeded(
                self.path,
                "its expansion",
                f"{limits.MAX_EXPANSION:,} times the compressed size",
                "If it really is text, decompress it first",
            )
        buffer[: len(block)] = block
        return len(block)

    def probe(self) -> None:
        """Reads ahead while the content is very repetitive, to reach the limit without parsing."""
        while self.read(limits.MIB):
            is_past_floor = self.num_bytes > limits.EXPANSION_FLOOR_BYTES
            suspicious = limits.MAX_EXPANSION // 2 if is_past_floor else _ORDINARY_EXPANSION
            if self.num_bytes <= suspicious * self.file.tell():
                return
