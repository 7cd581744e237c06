"""Limits on the size, nesting and expansion of what users bring. `docs/limits.md` states them."""

from trainloom.errors import TrainloomError

MIB, GIB = 2**20, 2**30

MAX_LINE_BYTES = 64 * MIB  # of a listing or of JSON lines. Running text is cut, and has no limit.
MAX_LISTING_BYTES = 4 * GIB  # of a text file that is read whole, after decompression
MAX_DOCUMENT_BYTES = 256 * MIB  # of XML, HTML, subtitles or one JSON document
MAX_EXPANSION = 1000  # times a compressed file's size, once it is past EXPANSION_FLOOR_BYTES
EXPANSION_FLOOR_BYTES = 64 * MIB
MAX_UNZIPPED_BYTES = 1 * GIB  # of a spreadsheet or a .docx
MAX_MEMBER_BYTES = 2 * GIB  # of one recording in a tar shard
MAX_SHEET_CELLS = 20_000_000  # in the rectangle around a sheet's filled cells
MAX_CONFIG_BYTES = 1 * MIB
MAX_CONFIG_DEPTH = 16
MAX_CONFIG_VALUES = 100_000  # with YAML aliases expanded
MAX_ROW_TOKENS = 100_000  # in one row of precomputed codec tokens


def exceeded(where: object, what: str, limit: str, advice: str) -> TrainloomError:
    """As in `exceeded(path, "a line", "64 MiB", "Check its line endings")`."""
    return TrainloomError(f"{where}: {what} is over the limit of {limit}. {advice}.")
