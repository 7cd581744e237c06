"""Reading and writing video, and bringing pictures to a model's size."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from trainloom.errors import TrainloomError, import_optional

SEEK_SECONDS = 1  # past a longer gap, seeking beats decoding on


class Unreadable(TrainloomError):
    """A file of pictures is damaged."""


def resize_with_padding(picture: Image.Image, size: int) -> np.ndarray:
    """RGB bytes, scaled to fit a square and centred on black, as openpi does it."""
    longest = max(picture.size)
    width, height = (max(side * size // longest, 1) for side in picture.size)
    square = Image.new("RGB", (size, size))
    small = picture.convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    square.paste(small, ((size - width) // 2, (size - height) // 2))
    return np.asarray(square)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    av = import_optional("av", "Video")
    try:
        # As a file object, so that a playlist posing as a video cannot open anything else.
        with path.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as own:
            yield own, own.streams.video[0]
    except (av.FFmpegError, OSError, IndexError):
        raise Unreadable(f"{path} is damaged, or is no video. Copy it again.") from None


def frame_times(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's stamp and its time in seconds, in order. Nothing is decoded."""
    with _opened(path) as (container, stream):
        packets = container.demux(stream)
        stamps = [one.pts for one in packets if one.pts is not None and not one.is_corrupt]
        ordered = np.array(sorted(stamps), np.int64)
        return ordered, ordered * float(stream.time_base)


def frames_at(path: Path, stamps: Sequence[int]) -> Iterator[Image.Image]:
    """The frames with these rising stamps."""
    with _opened(path) as (container, stream):
        stream.codec_context.thread_count = 1  # files decode side by side; threads delay a seek
        frames: Iterator[Any] = iter(())
        last = None
        for stamp in stamps:
            if last is None or (stamp - last) * stream.time_base > SEEK_SECONDS:
                container.seek(stamp, stream=stream)
                frames = container.decode(stream)
            found = next((frame for frame in frames if frame.pts >= stamp), None)
            if found is None or found.pts != stamp:
                when = float(stamp * stream.time_base)
                raise Unreadable(f"{path} cannot be decoded at {when:.2f} s. Copy it again.")
            last = stamp
            yield Image.fromarray(found.to_ndarray(format="rgb24"))


@contextlib.contextmanager
def video_writer(
    path: Path, fps: int, keyframes: int = 2
) -> Iterator[Callable[[np.ndarray], None]]:
    """Writes H.264. The default distance of keyframes is LeRobot's, which makes seeking quick."""
    av = import_optional("av", "Video")
    with av.open(str(path), "w", format="mp4") as container:
        options = {"crf": "16", "g": str(keyframes), "bf": "0"}
        stream = container.add_stream("libx264", Fraction(fps), options)
        encoder = stream.codec_context
        encoder.thread_count = 1  # the bytes would depend on the machine

        def add(picture: np.ndarray) -> None:
            if not encoder.is_open:
                encoder.height, encoder.width = picture.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))

        yield add
        container.mux(stream.encode())
