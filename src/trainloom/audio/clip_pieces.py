"""Filling the cache with encoded clips, each keyed by its audio's content and by the encoder.

So a corpus that is moved, repacked, reordered or retranscribed needs no new work. A piece's `.bin`
holds its clips end to end, each behind a checksum.
"""

import array
import contextlib
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from rich.filesize import decimal

from trainloom.audio.corpus.clip import Clip
from trainloom.audio.corpus.unpacking import Unpacker, is_seekable
from trainloom.audio.decode import BadAudio, Inaccessible
from trainloom.audio.encoding import Encoder, encode_clips, estimate_bytes
from trainloom.audio.formats.base import cached_per_file
from trainloom.audio.formats.sndfile import is_headerless
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, pluralize
from trainloom.storage import files
from trainloom.storage.cache import digest, entry, require_room
from trainloom.storage.hashes import ABSENT, content_digests, content_of
from trainloom.storage.pieces import Found, Pieces, groups_of
from trainloom.storage.records import Records

PIECE_CLIPS, CHECKSUM_BYTES = 256, 8
NOT_KEPT = -1  # as an offset: the clip is measured, and is encoded again whenever it is needed
_VERSION = 6  # raise it whenever decoding or an encoder gives other values
# From "rows" on, these are the fields of `Encoded`. They are zero if the clip cannot be read.
RECORD = np.dtype(
    [
        ("key", np.uint64),
        ("offset", np.int64),
        ("rows", np.int64),  # of its encoded form
        ("seconds", np.float32),
        ("rate", np.int32),
        ("channels", np.int16),
        ("peak", np.float32),
        ("clipped", np.float32),
        ("sound", np.uint64),
        ("cancels", np.bool_),
    ]
)


_content_of = cached_per_file(4096)(content_of)


class Bound(NamedTuple):
    gigabytes: float = math.inf  # for the whole corpus
    share: float = 1  # of that, for these clips


def pieces_of(encoder: Encoder) -> Pieces:
    return Pieces(entry("clips", _VERSION, repr(encoder)), RECORD)


def audio_digest(clip: Clip, content: int) -> int:
    """A hash of a clip's time span and channel, and of its file's `content` hash."""
    channel = [] if clip.channel is None else [clip.channel]
    return digest(content, clip.start, clip.seconds, *channel)


def audio_digests(clips: Sequence[Clip], scope: str = "") -> np.ndarray:
    """Nothing is decoded. `scope` names the corpus, whose files' hashes are remembered."""
    paths, numbers, previous = Records[str](), array.array("q"), None
    for clip in clips:
        if not clip.member and clip.audio != previous:
            paths.append(previous := clip.audio)
        numbers.append(len(paths) - 1)
    contents = content_digests(paths, scope)
    digests = (
        audio_digest(clip, clip.member.content if clip.member else int(contents[number]))
        for clip, number in zip(clips, numbers, strict=True)
    )
    return np.fromiter(digests, np.uint64, len(clips))


def require_unchanged(clip: Clip, key: int) -> None:
    """After decoding a file, which was hashed earlier. A member is verified as it is read."""
    if not clip.member:
        try:
            content = _content_of(Path(clip.audio))
        except (OSError, ValueError):
            content = ABSENT
        if audio_digest(clip, content) != key:
            raise TrainloomError(
                f"{clip.where} has changed since this command began. Run the command again."
            )


def sealed(values: np.ndarray, key: int) -> bytes:
    return xxhash.xxh3_64_digest(content := values.tobytes(), key) + content


def is_intact(stored: bytes, key: int) -> bool:
    content = memoryview(stored)[CHECKSUM_BYTES:]
    return stored[:CHECKSUM_BYTES] == xxhash.xxh3_64_digest(content, key)


def row_format(found: Found) -> tuple[str, list[int]]:
    """The dtype and the shape of a row of encoded values."""
    return next((meta["row"] for meta in found.metadata if "row" in meta), ("u1", []))


def errors_of(found: Found) -> dict[int, str]:
    """The reason for each clip that cannot be read, by its position."""
    return {
        row: found.metadata[found.piece_numbers[row]]["errors"][str(found.records["key"][row])]
        for row in np.flatnonzero(found.records["rate"] == 0).tolist()
    }


def worth_retrying(found: Found) -> np.ndarray:
    """A mask of the clips whose failure did not lie in their content."""
    keys = [key for meta in found.metadata for key in meta["transient"]]
    return np.isin(found.records["key"], np.array(keys, np.uint64)) & (found.records["rate"] == 0)


def encode_missing(
    clips: Sequence[Clip], keys: np.ndarray, encoder: Encoder, bound: Bound, reporter: Reporter
) -> Found:
    """Makes sure that the cache has a record of every clip."""
    found = (pieces := pieces_of(encoder)).find(keys)
    bounds = np.array([*(meta["gigabytes"] for meta in found.metadata), 0])[found.piece_numbers]
    is_kept = (found.records["offset"] != NOT_KEPT) & (found.records["rate"] > 0)
    has_room_now = (found.records["offset"] == NOT_KEPT) & (bounds < bound.gigabytes)
    wanted = (found.piece_numbers < 0) | has_room_now | worth_retrying(found)
    for row in np.flatnonzero(~(wanted | is_kept)).tolist():
        wanted[row] = _needs_another_record(clips[row], found, row)
    if not (groups := groups_of(keys, wanted, range(0, len(keys) + PIECE_CLIPS, PIECE_CLIPS))):
        return found
    max_bytes = bound.gigabytes * bound.share * 1e9
    _state_need(clips, np.concatenate(groups), encoder, max_bytes, reporter)
    dtype, shape = row_format(found)
    row_bytes = np.dtype(dtype).itemsize * math.prod(shape)

    def build(piece: Path, rows: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        # Each stretch of the corpus has an equal part of the bound, so all batches cost alike.
        stretch = slice(first := rows[0] // PIECE_CLIPS * PIECE_CLIPS, first + PIECE_CLIPS)
        used = row_bytes * int(found.records["rows"][stretch][is_kept[stretch]].sum())
        room = max_bytes * len(keys[stretch]) / len(keys) - used
        chosen = [clips[row] for row in rows.tolist()]
        records, metadata = _write_piece(piece, chosen, keys[rows], encoder, unpacker, room)
        return records, metadata | {"gigabytes": bound.gigabytes}

    with Unpacker() as unpacker, reporter.task("Preparing audio", len(groups)) as advance:
        pieces.add(keys, found, groups, build, advance)
    return pieces.find(keys)


def _must_be_kept(clip: Clip) -> bool:
    return clip.member is not None and not is_seekable(clip.member)


def _needs_another_record(clip: Clip, found: Found, row: int) -> bool:
    """The same audio may have come in another archive, or under a name that decodes otherwise."""
    if found.records["offset"][row] == NOT_KEPT:
        return _must_be_kept(clip)
    failed_headerless = found.metadata[found.piece_numbers[row]]["headerless"]
    return is_headerless(Path(clip.audio)) != (int(found.records["key"][row]) in failed_headerless)


def _state_need(
    clips: Sequence[Clip], rows: np.ndarray, encoder: Encoder, max_bytes: float, reporter: Reporter
) -> None:
    needed = estimate_bytes(clips, rows, encoder)
    what, advice = f"Preparing {pluralize(len(rows), 'clip')}", " Or bound it: --corpus.cache-gb."
    note = require_room(min(needed, max_bytes), what, advice)
    if needed > max_bytes:
        _require_seekable(clips[row] for row in rows[::PIECE_CLIPS].tolist())
        note += (
            f" Another {decimal(int(needed - max_bytes))} exceed --corpus.cache-gb, and are read "
            "and decoded on the fly. Add --hardware.workers if that slows training."
        )
    reporter.note(note)


def _require_seekable(clips: Iterable[Clip]) -> None:
    for clip in clips:
        if _must_be_kept(clip):
            raise TrainloomError(
                f"{clip.where}: one clip of this file cannot be read alone, so all must be cached. "
                "Raise --corpus.cache-gb, or write the corpus as uncompressed tar shards."
            )


def _write_piece(
    piece: Path,
    clips: Sequence[Clip],
    keys: np.ndarray,
    encoder: Encoder,
    unpacker: Unpacker,
    room: float,
) -> tuple[np.ndarray, dict[str, Any]]:
    """Its `.bin` counts only once its table exists, so it needs no temporary name."""
    records = np.zeros(len(clips), RECORD)
    metadata: dict[str, Any] = {"errors": {}, "headerless": [], "transient": []}
    with (
        files.writing(path := piece.with_suffix(".bin")),
        path.open("wb") as file,
        contextlib.closing(encode_clips(clips, encoder, unpacker.read)) as results,
    ):
        for position, (clip, key, result) in enumerate(
            zip(clips, keys.tolist(), results, strict=True)
        ):
            require_unchanged(clip, key)
            if isinstance(result, BadAudio):
                metadata["errors"][key] = str(result)
                metadata["headerless"] += [key] * is_headerless(Path(clip.audio))
                metadata["transient"] += [key] * isinstance(result, Inaccessible)
                continue
            values, offset = result.values, NOT_KEPT
            if file.tell() + CHECKSUM_BYTES + values.nbytes <= room or _must_be_kept(clip):
                offset = file.tell()
                file.write(sealed(values, key))
            records[position] = key, offset, len(values), *result[1:]
            metadata["row"] = values.dtype.str, values.shape[1:]
        return records, metadata | {"bytes": file.tell()}
