"""Clips decoded and encoded once, into memory-mapped shards in the cache.

A shard is named by the content of its audio and by the encoder. So a corpus that is moved, copied
or retranscribed needs no new work, and a killed `prepare` loses one shard at most.
"""

import functools
import json
import os
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from trainloom.audio.corpus import Clip
from trainloom.audio.decode import BadAudio, Inaccessible, read_audio
from trainloom.engine import files, locks
from trainloom.engine.cache import cache_folder, digest, file_digest
from trainloom.engine.reporter import Reporter

SHARD_CLIPS = 512
_VERSION = 1  # raise it whenever decoding or an encoder gives other values


class Encoder(Protocol):
    """Samples to an array with time first. Its `repr` must hold all its settings."""

    @property
    def sample_rate(self) -> int: ...

    def __call__(self, samples: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class _Shard:
    path: Path
    dtype: str
    row_shape: tuple[int, ...]
    offsets: np.ndarray  # in rows, one more than there are clips


class ClipStore:
    """The encoded form of each clip, or the reason that it has none."""

    def __init__(self, clips: Sequence[Clip], encoder: Encoder, reporter: Reporter) -> None:
        self.faults: dict[int, str] = {}
        self.digests = np.zeros(len(clips), np.uint64)  # of the audio alone
        self.seconds = np.zeros(len(clips), np.float32)
        self.rows = np.zeros(len(clips), np.int64)
        self._shards: list[_Shard] = []
        # One thread a clip, so that values do not depend on how many threads there are.
        threads = torch.get_num_threads()
        pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
        try:
            with reporter.task("Preparing audio", len(clips)) as advance:
                for first in range(0, len(clips), SHARD_CLIPS):
                    self._add(first, clips[first : first + SHARD_CLIPS], encoder, pool)
                    advance(min(first + SHARD_CLIPS, len(clips)), "")
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)

    def __getitem__(self, index: int) -> np.ndarray:
        shard, place = self._shards[index // SHARD_CLIPS], index % SHARD_CLIPS
        rows = _mapped(shard.path, shard.dtype).reshape(-1, *shard.row_shape)
        return rows[shard.offsets[place] : shard.offsets[place + 1]]

    def _add(self, first: int, clips: Sequence[Clip], encoder: Encoder, pool: Executor) -> None:
        contents = _contents([clip.audio for clip in clips], pool)
        digests = [digest(contents[clip.audio], clip.start, clip.seconds) for clip in clips]
        path = cache_folder() / "clips" / f"{digest(_VERSION, repr(encoder), digests):016x}.bin"
        if not (index := _read_index(path)):
            with locks.waiting_for(path.with_suffix(".lock")):  # another process may be making it
                files.sweep(path.parent, path.stem)
                index = _read_index(path) or _encode(clips, encoder, path, pool)
        own = slice(first, first + len(clips))
        self.digests[own], self.seconds[own], self.rows[own] = (
            digests,
            index["seconds"],
            index["rows"],
        )
        self.faults |= {first + int(place): why for place, why in index["faults"].items()}
        offsets = np.cumsum([0, *index["rows"]])
        self._shards.append(_Shard(path, index["dtype"], tuple(index["row_shape"]), offsets))


@functools.lru_cache(maxsize=128)  # each map holds a file open, and macOS allows 256
def _mapped(path: Path, dtype: str) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, mode="r"))


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def _contents(paths: Sequence[str], pool: Executor) -> dict[str, int | str]:
    """Each file's hash, or why it cannot be read. Untouched files are not read again."""
    paths = list(dict.fromkeys(paths))
    memo = cache_folder() / "hashes" / f"{digest(*map(_signature, paths)):016x}.json"
    if not (hashes := _read_json(memo)):
        hashes = list(pool.map(_content, paths))
        if "unreadable" not in hashes:
            files.write_bytes(memo, json.dumps(hashes).encode())
    return dict(zip(paths, hashes, strict=True))


def _signature(path: str) -> tuple[str | int, ...]:
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return (path,)
    return os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _content(path: str) -> int | str:
    if not os.path.isfile(path):
        return "absent"
    try:
        return file_digest(Path(path))
    except OSError:
        return "unreadable"


def _read_index(path: Path) -> dict[str, Any] | None:
    index: dict[str, Any] | None = _read_json(path.with_suffix(".json"))
    return index if index and path.is_file() and path.stat().st_size == index["bytes"] else None


def _encode(clips: Sequence[Clip], encoder: Encoder, path: Path, pool: Executor) -> dict[str, Any]:
    def encode(clip: Clip) -> tuple[np.ndarray | str, float]:
        try:
            samples = read_audio(Path(clip.audio), encoder.sample_rate, clip.start, clip.seconds)
        except BadAudio as fault:
            index["retry"] |= isinstance(fault, Inaccessible)
            return str(fault), 0.0
        return encoder(samples), len(samples) / encoder.sample_rate

    index: dict[str, Any] = {"rows": [], "seconds": [], "faults": {}, "dtype": "", "row_shape": []}
    index["retry"] = False
    with files.atomically(path) as draft, draft.open("wb") as file:
        for place, (result, seconds) in enumerate(pool.map(encode, clips)):
            if isinstance(result, str):
                index["faults"][place] = result
            else:
                file.write(result.tobytes())
                index |= {"dtype": result.dtype.str, "row_shape": result.shape[1:]}
            index["rows"].append(0 if isinstance(result, str) else len(result))
            index["seconds"].append(seconds)
        index["bytes"] = file.tell()
    if not index.pop("retry"):  # without its index, the shard is made again next time
        files.write_bytes(path.with_suffix(".json"), json.dumps(index).encode())
    return index
