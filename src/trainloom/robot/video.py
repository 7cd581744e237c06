"""Reading and writing video, and resizing images for a model."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from trainloom.errors import TrainloomError, import_optional

SEEK_SECONDS = 1  # across a longer gap, seeking is faster than decoding


class UnreadableMedia(TrainloomError):
    """A video or an embedded image is damaged."""


def resize_with_padding(image: Image.Image, size: int) -> np.ndarray:
    """uint8 [size, size, 3]: the image scaled to fit and centred on black, as in openpi."""
    longest = max(image.size)
    width, height = (max(side * size // longest, 1) for side in image.size)
    square = Image.new("RGB", (size, size))
    resized = image.convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    square.paste(resized, ((size - width) // 2, (size - height) // 2))
    return np.asarray(square)


@contextlib.contextmanager
def _open_video(path: Path) -> Iterator[tuple[Any, Any]]:
    av = import_optional("av", "Video")
    try:
        # As a file object, so that a playlist posing as a video cannot open anything else.
        with (
            path.open("rb") as file,
            av.open(file, options={"protocol_whitelist": "none"}) as container,
        ):
            yield container, container.streams.video[0]
    except (av.FFmpegError, OSError, IndexError):
        raise UnreadableMedia(f"{path} is damaged, or is no video. Copy it again.") from None


def frame_times(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's presentation timestamp (pts) and time in seconds, sorted. Decodes nothing."""
    with _open_video(path) as (container, stream):
        packets = container.demux(stream)
        pts = [packet.pts for packet in packets if packet.pts is not None and not packet.is_corrupt]
        ordered = np.array(sorted(pts), np.int64)
        return ordered, ordered * float(stream.time_base)


def frames_at(path: Path, sorted_pts: Sequence[int]) -> Iterator[Image.Image]:
    """Decodes the frames with these presentation timestamps."""
    with _open_video(path) as (container, stream):
        stream.codec_context.thread_count = 1  # files decode in parallel; threads slow seeks
        frames: Iterator[Any] = iter(())
        previous_pts = None
        for pts in sorted_pts:
            if previous_pts is None or (pts - previous_pts) * stream.time_base > SEEK_SECONDS:
                container.seek(pts, stream=stream)
                frames = container.decode(stream)
            match = next((frame for frame in frames if frame.pts >= pts), None)
            if match is None or match.pts != pts:
                seconds = float(pts * stream.time_base)
                raise UnreadableMedia(
                    f"{path} cannot be decoded at {seconds:.2f} s. Copy it again."
                )
            previous_pts = pts
            yield Image.fromarray(match.to_ndarray(format="rgb24"))


@contextlib.contextmanager
def video_writer(
    path: Path, fps: int, keyframe_interval: int = 2
) -> Iterator[Callable[[np.ndarray], None]]:
    """Writes H.264. The default keyframe interval is LeRobot's, which makes seeking fast."""
    av = import_optional("av", "Video")
    with av.open(str(path), "w", format="mp4") as container:
        options = {"crf": "16", "g": str(keyframe_interval), "bf": "0"}
        stream = container.add_stream("libx264", Fraction(fps), options)
        encoder = stream.codec_context
        encoder.thread_count = 1  # or the output would depend on the machine

        def write_frame(image: np.ndarray) -> None:
            if not encoder.is_open:
                encoder.height, encoder.width = image.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))

        yield write_frame
        container.mux(stream.encode())
