"""Clips decoded and encoded once, into memory-mapped shards in the cache.

A shard is keyed by the content of its audio and by the encoder. So a corpus that is moved, copied
or retranscribed needs no new work, and a killed `prepare` loses one shard at most.
"""

import collections
import contextlib
import json
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import xxhash

from trainloom.audio.corpus import Clip
from trainloom.audio.decode import Audio, BadAudio, Inaccessible, read_audio
from trainloom.engine.reporter import Reporter
from trainloom.storage import files
from trainloom.storage.arrays import mapped, release
from trainloom.storage.cache import built_once, cache_folder, content_digests, digest

SHARD_CLIPS, RELEASE_EVERY = 512, 16
_VERSION = 5  # raise it whenever decoding or an encoder gives other values
# Per-clip metadata. All zero for a clip that cannot be read.
CLIP_METADATA = np.dtype(
    [
        ("rows", np.int64),  # of its encoded form
        ("seconds", np.float32),
        ("rate", np.int32),
        ("channels", np.int16),
        ("peak", np.float32),
        ("clipped", np.float32),  # the fraction of samples at full scale
        ("sound", np.uint64),  # a hash of the samples, whatever file holds them
        ("cancels", np.bool_),  # its channels do, so only one was used
    ]
)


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
    """Each clip's encoded audio. `errors` has the reason for each clip that cannot be read."""

    def __init__(self, clips: Sequence[Clip], encoder: Encoder, reporter: Reporter) -> None:
        self.errors: dict[int, str] = {}
        self.digests = np.zeros(len(clips), np.uint64)  # of the audio alone
        self.facts = np.zeros(len(clips), CLIP_METADATA)
        self._shards: list[_Shard] = []
        with reporter.task("Preparing audio", len(clips)) as advance:
            for first in range(0, len(clips), SHARD_CLIPS):
                self._add(first, clips[first : first + SHARD_CLIPS], encoder)
                advance(min(first + SHARD_CLIPS, len(clips)), "")

    def __getitem__(self, index: int) -> np.ndarray:
        shard, position = self._shards[index // SHARD_CLIPS], index % SHARD_CLIPS
        rows = mapped(shard.path, shard.dtype)
        if index % RELEASE_EVERY == 0:  # or the process would grow to the size of its corpus
            release(rows)
        return rows.reshape(-1, *shard.row_shape)[
            shard.offsets[position] : shard.offsets[position + 1]
        ]

    def _add(self, first: int, clips: Sequence[Clip], encoder: Encoder) -> None:
        digests = audio_digests(clips)
        path = cache_folder() / "clips" / f"{digest(_VERSION, repr(encoder), digests):016x}.bin"
        index = built_once(path, lambda: _write_shard(clips, encoder, path))
        span = slice(first, first + len(clips))
        self.digests[span], self.facts[span] = digests, list(map(tuple, index["facts"]))
        self.errors |= {first + int(position): why for position, why in index["faults"].items()}
        offsets = np.cumsum([0, *self.facts["rows"][span]])
        self._shards.append(_Shard(path, index["dtype"], tuple(index["row_shape"]), offsets))


def audio_digests(clips: Sequence[Clip]) -> list[int]:
    """A hash of each clip's file content, time span and channel. Nothing is decoded."""
    paths = list(dict.fromkeys(clip.audio for clip in clips))
    contents = dict(zip(paths, content_digests(paths), strict=True))
    channels = ([] if clip.channel is None else [clip.channel] for clip in clips)
    return [
        digest(contents[clip.audio], clip.start, clip.seconds, *channel)
        for clip, channel in zip(clips, channels, strict=True)
    ]


def _write_shard(clips: Sequence[Clip], encoder: Encoder, path: Path) -> dict[str, Any]:
    def encode(clip: Clip) -> tuple[np.ndarray, tuple[float, ...]] | BadAudio:
        cancelled = threading.Event()
        try:
            audio = read_audio(
                Path(clip.audio), clip.start, clip.seconds, clip.channel, cancelled.set
            )
        except BadAudio as error:
            return error
        samples = audio.resampled(encoder.sample_rate)
        encoded = encoder(samples)
        seconds = max(len(samples), 1) / encoder.sample_rate
        return encoded, (len(encoded), seconds, *_measure(audio), cancelled.is_set())

    index: dict[str, Any] = {"facts": [], "faults": {}, "dtype": "", "row_shape": []}
    retry = False
    with (
        files.atomically(path) as draft,
        draft.open("wb") as file,
        contextlib.closing(_parallel_map(encode, clips)) as results,
    ):
        for position, result in enumerate(results):
            if isinstance(result, BadAudio):
                index["faults"][position] = str(result)
                index["facts"].append([0] * len(CLIP_METADATA.descr))
                retry |= isinstance(result, Inaccessible)
            else:
                encoded, facts = result
                file.write(encoded.tobytes())
                index |= {"dtype": encoded.dtype.str, "row_shape": encoded.shape[1:]}
                index["facts"].append(facts)
        index["bytes"] = file.tell()
    if not retry:  # without its index, the shard is made again next time
        files.write_bytes(path.with_suffix(".json"), json.dumps(index).encode())
    return index


def _measure(audio: Audio) -> tuple[int, int, float, float, int]:
    amplitudes = np.abs(audio.samples)
    clipped = np.count_nonzero(amplitudes >= 0.999) / len(amplitudes)
    samples_hash = xxhash.xxh3_64_intdigest(audio.samples.tobytes())
    return audio.rate, audio.channels, float(amplitudes.max()), float(clipped), samples_hash


def _parallel_map(work: Callable[[Clip], Any], clips: Sequence[Clip]) -> Generator[Any, None, None]:
    """Results in order, with a bounded queue.

    Each clip runs on one thread, so the number of threads changes no value.
    """
    import torch  # only now, since a command whose data is cached may not need it

    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        pending = collections.deque(pool.submit(work, clip) for clip in clips[: 4 * threads])
        for clip in clips[4 * threads :]:
            yield pending.popleft().result()
            pending.append(pool.submit(work, clip))
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
