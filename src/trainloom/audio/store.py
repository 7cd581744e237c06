"""Reading encoded clips from the cache. Each read is verified, and damage is repaired."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from trainloom.audio import clip_pieces
from trainloom.audio.clip_pieces import CHECKSUM_BYTES, NOT_KEPT, Bound
from trainloom.audio.corpus import Clip, Part
from trainloom.audio.corpus.clip import Member
from trainloom.audio.corpus.unpacking import Unpacker, is_seekable, read_member
from trainloom.audio.decode import BadAudio, Inaccessible
from trainloom.audio.encoding import Encoder, encode_clips
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.storage import files, holds, locks
from trainloom.storage.arrays import Appender, Arrays, Versions
from trainloom.storage.cache import digest, entry, report_damage
from trainloom.storage.hashes import statuses
from trainloom.storage.pieces import TABLE, Found

VERIFIED_BYTES = 1 << 26  # a store no larger is verified whole when it is opened
REQUESTS = 32  # in flight at once, for the clips of a batch that are not cached


class ClipStore:
    """Each clip's encoded audio. It holds no data, so a loader worker gets it cheaply."""

    def __init__(
        self, part: Part, encoder: Encoder, reporter: Reporter, cache_gb: float | None = None
    ) -> None:
        self._clips, self._encoder = part.clips, encoder
        self._bound = Bound() if cache_gb is None else Bound(cache_gb, part.share)
        self._fetched: dict[int, np.ndarray] = {}
        name = part.name or digest(clip_pieces.audio_digests(part.clips).tolist())
        version = part.version or name

        def is_current(arrays: Arrays) -> bool:
            if arrays.index["version"] != version or not self._still_fail(arrays.index["retry"]):
                return False
            holds.use(*(pieces := _pieces_in(arrays)))
            return all(piece.with_suffix(TABLE).exists() for piece in pieces)

        prefix = clip_pieces.pieces_of(encoder).prefix.name
        versions = Versions(entry("listings", name, prefix, cache_gb), is_current)
        if not (arrays := versions.find()):
            keys = clip_pieces.audio_digests(part.clips, part.scope)
            found = clip_pieces.encode_missing(part.clips, keys, encoder, self._bound, reporter)
            arrays = versions.build(lambda: functools.partial(_write, found, version))
        self._arrays = arrays
        self._verify()

    @property
    def version(self) -> str:
        """Changes whenever a clip or its encoding does."""
        return self._arrays.path.stem

    @property
    def digests(self) -> np.ndarray:
        """Of each clip's audio alone."""
        return self._arrays.read("digests")

    def measurements(self, reporter: Reporter) -> tuple[np.ndarray, dict[int, str]]:
        """Each clip's `clip_pieces.RECORD`, and the reason for each that cannot be read."""
        found = clip_pieces.pieces_of(self._encoder).find(self.digests)
        if (found.piece_numbers < 0).any():  # a table has turned out to be damaged
            found = clip_pieces.encode_missing(
                self._clips, self.digests, self._encoder, self._bound, reporter
            )
        return found.records, clip_pieces.errors_of(found)

    def __getitem__(self, index: int) -> np.ndarray:
        if self._arrays["offsets"][index] == NOT_KEPT:
            return (self._fetched if index in self._fetched else self._encode_now([index]))[index]
        if (values := self._read(index)) is None:
            self._repair(int(self._arrays["pieces"][index]))
            if (values := self._read(index)) is None:
                raise TrainloomError(
                    f"{self._path(self._arrays['pieces'][index])} does not keep what is written "
                    "to it. Point TRAINLOOM_CACHE at another disk."
                )
        return values

    def prefetch(self, indices: Sequence[int]) -> None:
        """Fetches and encodes together the clips of a batch that the cache has no room for."""
        if self._arrays.index["is_partial"]:
            offsets = self._arrays["offsets"]
            self._fetched = self._encode_now([i for i in indices if offsets[i] == NOT_KEPT])

    def _still_fail(self, rows: list[int]) -> bool:
        """Of clips whose failure may pass, as when a disk or a decoder was missing."""
        if not rows:
            return True
        clips = map(self._clips.__getitem__, rows)
        with (
            Unpacker() as unpacker,
            contextlib.closing(encode_clips(clips, self._encoder, unpacker.read)) as results,
        ):
            return all(isinstance(result, Inaccessible) for result in results)

    def _encode_now(self, indices: list[int]) -> dict[int, np.ndarray]:
        clips = [self._clips[index] for index in indices]
        members = {clip.member for clip in clips if clip.member and is_seekable(clip.member)}
        with ThreadPoolExecutor(REQUESTS) as pool:
            requests = {member: pool.submit(read_member, member) for member in members}

            def read(member: Member) -> bytes:
                return requests[member].result() if member in requests else read_member(member)

            return dict(zip(indices, self._encode_again(indices, clips, read), strict=True))

    def _encode_again(
        self, indices: list[int], clips: list[Clip], read: Callable[[Member], bytes]
    ) -> Iterator[np.ndarray]:
        with contextlib.closing(encode_clips(clips, self._encoder, read)) as results:
            for index, clip, result in zip(indices, clips, results, strict=True):
                if isinstance(result, BadAudio):
                    raise TrainloomError(f"{clip.where}: {result} Then run the command again.")
                clip_pieces.require_unchanged(clip, int(self._arrays["digests"][index]))
                if len(result.values) != self._arrays["rows"][index]:
                    raise TrainloomError(
                        f"{clip.where} no longer decodes as it did. Run `trainloom cache --clean`."
                    )
                yield result.values

    def _path(self, piece: int) -> Path:
        name = self._arrays.index["pieces"][piece]
        return self._arrays.path.parent.with_name("clips") / f"{name}.bin"

    def _read(self, index: int) -> np.ndarray | None:
        """Read, not mapped, so that memory does not grow to the size of the corpus."""
        arrays, (dtype, shape) = self._arrays, self._arrays.index["row"]
        size = int(arrays["rows"][index]) * np.dtype(dtype).itemsize * math.prod(shape)
        try:
            with open(self._path(arrays["pieces"][index]), "rb", buffering=0) as file:
                file.seek(arrays["offsets"][index])
                stored = file.read(CHECKSUM_BYTES + size)
        except FileNotFoundError:
            return None
        if not clip_pieces.is_intact(stored, int(arrays["digests"][index])):
            return None
        return np.frombuffer(stored, dtype, offset=CHECKSUM_BYTES).reshape(-1, *shape)

    def _verify(self) -> None:
        sizes = self._arrays.index["sizes"]
        on_disk = statuses(str(self._path(piece)) for piece in range(len(sizes)))[:, 0]
        suspects = (on_disk < sizes) | (sum(sizes) <= VERIFIED_BYTES)
        for piece in np.flatnonzero(suspects).tolist():
            if self._damaged(piece):
                self._repair(piece)

    def _damaged(self, piece: int) -> list[int]:
        indices = np.flatnonzero(self._arrays["pieces"] == piece)
        indices = indices[np.sort(np.unique(self._arrays["offsets"][indices], True)[1])]
        kept = indices[self._arrays["offsets"][indices] != NOT_KEPT].tolist()
        return [index for index in kept if self._read(index) is None]

    def _repair(self, piece: int) -> None:
        """In place. A reader that meets a half-written clip comes here too, and waits."""
        with locks.acquire((path := self._path(piece)).with_suffix(".lock")):
            if not (indices := self._damaged(piece)):
                return
            report_damage(path)
            clips = [self._clips[index] for index in indices]
            with files.writing(path), Unpacker() as unpacker:
                path.touch()
                with path.open("r+b") as file:
                    encoded = self._encode_again(indices, clips, unpacker.read)
                    for index, values in zip(indices, encoded, strict=True):
                        file.seek(self._arrays["offsets"][index])
                        file.write(clip_pieces.sealed(values, int(self._arrays["digests"][index])))


def _pieces_in(arrays: Arrays) -> list[Path]:
    folder = arrays.path.parent.with_name("clips")
    return [folder / name for name in arrays.index["pieces"]]


def _write(found: Found, version: object, out: Appender) -> dict[str, Any]:
    records = found.records
    is_readable = records["rate"] > 0
    out.add("digests", records["key"])
    out.add("offsets", np.where(is_readable, records["offset"], NOT_KEPT))
    out.add("rows", records["rows"].astype(np.int32))
    out.add("pieces", found.piece_numbers.astype(np.min_scalar_type(len(found.pieces))))
    return {
        "version": version,
        "pieces": [piece.name for piece in found.pieces],
        "sizes": [metadata["bytes"] for metadata in found.metadata],
        "row": clip_pieces.row_format(found),
        "is_partial": bool((records["offset"] == NOT_KEPT).any()),
        "retry": np.flatnonzero(clip_pieces.worth_retrying(found)).tolist(),
    }
