"""Decoding clips and encoding them as features, on all cores."""

import collections
import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import xxhash

from trainloom.audio.corpus.clip import Clip, Member
from trainloom.audio.corpus.unpacking import Unpacker, audio_file
from trainloom.audio.decode import Audio, BadAudio, header_seconds, read_audio

T = TypeVar("T")
R = TypeVar("R")
SIZED_CLIPS, TIMED_CLIPS = 1000, 32  # the samples that an estimate is made from
_USUAL_BYTES_PER_SECOND = 16_000  # of compressed audio whose header gives no duration


class Encoder(Protocol):
    """Samples to an array with time first. Its `repr` must hold all its settings."""

    @property
    def sample_rate(self) -> int: ...

    def __call__(self, samples: np.ndarray) -> np.ndarray: ...


class Encoded(NamedTuple):
    values: np.ndarray
    seconds: float
    rate: int
    channels: int
    peak: float
    clipped: float  # the fraction of samples at full scale
    sound: int  # a hash of the samples, whatever file holds them
    cancels: bool  # its channels do, so only one was used


def encode_clips(
    clips: Iterable[Clip], encoder: Encoder, read_member: Callable[[Member], bytes]
) -> Generator[Encoded | BadAudio, None, None]:
    def tasks() -> Iterator[tuple[list[Clip], bytes | None]]:
        """The segments of one member stay together, so that it is unpacked once."""
        for member, group in itertools.groupby(clips, lambda clip: clip.member):
            if member:
                yield list(group), read_member(member)
            else:
                yield from (([clip], None) for clip in group)

    def encode_file(task: tuple[list[Clip], bytes | None]) -> list[Encoded | BadAudio]:
        segments, content = task
        with audio_file(segments[0], content) as path:
            return [_encode(path, clip, encoder) for clip in segments]

    with contextlib.closing(_parallel_map(encode_file, tasks())) as results:
        yield from itertools.chain.from_iterable(results)


def estimate_bytes(clips: Sequence[Clip], rows: np.ndarray, encoder: Encoder) -> float:
    """The encoded size of these rows, from a sample's file sizes and headers."""
    sample = [clips[row] for row in rows[:: -(-len(rows) // SIZED_CLIPS)].tolist()]
    whole_files = [clip for clip in sample if not clip.seconds]
    timed_bytes = timed_seconds = 0.0
    with Unpacker() as unpacker:
        for clip in (clips[row] for row in rows[:TIMED_CLIPS].tolist() if whole_files):
            with audio_file(clip, clip.member and unpacker.read(clip.member)) as path:
                if duration := header_seconds(path):
                    timed_bytes, timed_seconds = timed_bytes + _size(clip), timed_seconds + duration
    bytes_per_second = timed_bytes / timed_seconds if timed_seconds else _USUAL_BYTES_PER_SECOND
    seconds = sum(clip.seconds or _size(clip) / bytes_per_second for clip in sample) / len(sample)
    one, two = (encoder(np.zeros(n * encoder.sample_rate, np.float32)).nbytes for n in (1, 2))
    return len(rows) * max(one + (two - one) * (seconds - 1), 0)


def _size(clip: Clip) -> int:
    if clip.member:
        return clip.member.size
    return os.path.getsize(clip.audio) if os.path.isfile(clip.audio) else 0


def _encode(path: Path, clip: Clip, encoder: Encoder) -> Encoded | BadAudio:
    cancelled = threading.Event()
    try:
        audio = read_audio(path, clip.start, clip.seconds, clip.channel, cancelled.set)
    except BadAudio as error:
        return error
    samples = audio.resampled(encoder.sample_rate)
    seconds = max(len(samples), 1) / encoder.sample_rate
    return Encoded(encoder(samples), seconds, *_measure(audio), cancelled.is_set())


def _measure(audio: Audio) -> tuple[int, int, float, float, int]:
    samples = np.ascontiguousarray(audio.samples)
    peak = max(samples.max(), -samples.min())
    clipped = np.count_nonzero(np.abs(samples) >= 0.999) if peak >= 0.999 else 0
    samples_hash = xxhash.xxh3_64_intdigest(samples.data)
    return audio.rate, audio.channels, float(peak), int(clipped) / len(samples), samples_hash


def _parallel_map(work: Callable[[T], R], tasks: Iterable[T]) -> Generator[R, None, None]:
    """Results in order, with a bounded queue.

    Each task runs on one thread, so the number of threads changes no value.
    """
    import torch  # only now, since a command whose data is cached may not need it

    threads = torch.get_num_threads()
    if threads == 1:
        yield from map(work, tasks)
        return
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    pending = collections.deque[Future[R]]()
    try:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
