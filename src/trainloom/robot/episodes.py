"""The usable episodes of a LeRobot data set, as frames, with states and actions cached."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from trainloom.engine.data.examples import Examples, Skipped
from trainloom.engine.reporter import Reporter
from trainloom.robot.images import ImageCache, ImageSource
from trainloom.robot.lerobot import Episode, Metadata
from trainloom.robot.space import Channel, RobotLayout
from trainloom.robot.video import UnreadableMedia, frame_times
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import digest, entry
from trainloom.storage.hashes import content_digests

VERSION = 2
GAP_FRAMES = 3.5  # between two timestamps. A busy recorder often drops a frame or two.
_STRIDE = np.uint64(0x9E3779B97F4A7C15)  # spreads the hashes of an episode's frames


class BadEpisode(Exception):
    """An episode cannot be used. The message says why."""


class _CachedEpisode(msgspec.Struct):
    """A usable episode, as stored in the cache's index."""

    index: int
    length: int
    digest: int
    pictures: int  # hash of the files that hold its images
    gap: float  # its longest, in seconds, or 0


class Frame(NamedTuple):
    frames: "Frames"
    row: int
    episode: int  # index into `frames.episodes`
    end: int  # the row after the episode's last


@dataclass
class Frames(Examples):
    """The frames of one data set's usable episodes, concatenated. Each frame is one example."""

    meta: Metadata
    layout: RobotLayout
    cameras: Sequence[str]
    arrays: Arrays

    def __post_init__(self) -> None:
        index = self.arrays.index
        by_index = {episode.index: episode for episode in self.meta.episodes}
        kept = msgspec.convert(index["kept"], list[_CachedEpisode])
        self.episodes = [by_index[entry.index] for entry in kept]
        self.skipped = [Skipped(self._where(episode), why) for episode, why in index["faults"]]
        self.gaps = [entry.gap for entry in kept]
        self.starts = np.cumsum([0, *(entry.length for entry in kept)])
        num_frames = np.diff(self.starts)
        self.lengths = np.ones(self.starts[-1], np.float32)
        self.groups = np.array([entry.digest for entry in kept], np.uint64).repeat(num_frames)
        frame_indices = np.arange(len(self)) - self.starts[:-1].repeat(num_frames)
        image_digests = np.array([entry.pictures for entry in kept], np.uint64).repeat(num_frames)
        self.digests = (self.groups ^ image_digests) + frame_indices.astype(np.uint64) * _STRIDE
        self.sources = [
            [_image_source(episode, camera) for camera in self.cameras] for episode in self.episodes
        ]
        self._images: ImageCache | None = None
        self.features: Arrays | None = None  # a frozen encoder's, which a recipe may add
        self._order: list[int] | None = None  # of the cached values, for `layout`

    def __getitem__(self, index: int) -> Frame:
        episode = int(self.starts.searchsorted(index, side="right")) - 1
        return Frame(self, index, episode, int(self.starts[episode + 1]))

    def name(self, index: int) -> str:
        episode = self[index].episode
        return f"{self._where(self.episodes[episode].index)}, frame {index - self.starts[episode]}"

    def _where(self, episode: int) -> str:
        return f"{self.meta.root}, episode {episode}"

    @cached_property
    def _columns(self) -> tuple[np.ndarray, ...]:
        """Views of the cache, kept because creating them took a fifth of a frame's load time."""
        values = self.arrays["values"].reshape(len(self), -1)
        values = values if self._order is None else values[:, self._order]
        state_dim = len(self.layout.state.names)
        image_ids = self.arrays["numbers"].reshape(len(self), len(self.cameras))
        return values[:, :state_dim], values[:, state_dim:], self.arrays["tasks"], image_ids

    def __getstate__(self) -> dict[str, Any]:
        """Drops the views: a loader worker memory-maps the cache itself."""
        return {name: value for name, value in vars(self).items() if name != "_columns"}

    def adopt(self, layout: RobotLayout, state_order: list[int], action_order: list[int]) -> None:
        """From now on, give the values in another data set's order."""
        order = [*state_order, *(len(state_order) + index for index in action_order)]
        if order != sorted(order):
            self._order = [(self._order or range(len(order)))[index] for index in order]
            self.layout = layout
            vars(self).pop("_columns", None)

    def states_and_actions(self) -> tuple[np.ndarray, ...]:
        """States [frames, state values] and actions [frames, action values], in robot units."""
        return self._columns[:2]

    def task(self, row: int) -> str:
        return self.meta.tasks[self._columns[2].item(row)]

    def tasks(self) -> list[str]:
        return [self.meta.tasks[index] for index in np.unique(self._columns[2]).tolist()]

    def image_ids(self) -> np.ndarray:
        """[frames, cameras]: each image's id in its `ImageSource`."""
        return self._columns[3]

    def decode_images(self, size: int, cache_bytes: float, reporter: Reporter) -> None:
        """Decodes and caches the images. Must be called before `pictures`."""
        episode_ids: dict[ImageSource, list[np.ndarray]] = {}
        for sources, (start, end) in zip(
            self.sources, itertools.pairwise(self.starts), strict=True
        ):
            for source, ids in zip(sources, self.image_ids()[start:end].T, strict=True):
                episode_ids.setdefault(source, []).append(ids)
        ids_by_source = {
            source: np.unique(np.concatenate(parts)) for source, parts in episode_ids.items()
        }
        self._images = ImageCache(ids_by_source, size, cache_bytes, reporter)

    def images(self, frame: Frame) -> dict[str, np.ndarray]:
        """The frame's [size, size, 3] uint8 image from each camera."""
        assert self._images
        sources, ids = self.sources[frame.episode], self.image_ids()[frame.row].tolist()
        return dict(zip(self.cameras, map(self._images.get, sources, ids), strict=True))


def _image_source(episode: Episode, camera: str) -> ImageSource:
    if camera in episode.videos:
        return ImageSource(episode.videos[camera][0], None)
    return ImageSource(episode.table, camera)


def read_frames(
    meta: Metadata,
    episodes: Sequence[Episode],
    layout: RobotLayout,
    cameras: Sequence[str],
    reporter: Reporter,
) -> Frames:
    paths = [
        [episode.table, *(_image_source(episode, camera).path for camera in cameras)]
        for episode in episodes
    ]
    unique_paths = list(dict.fromkeys(itertools.chain(*paths)))
    hashes = content_digests(list(map(str, unique_paths))).tolist()
    digests = dict(zip(unique_paths, hashes, strict=True))
    episode_keys = []
    for episode, episode_paths in zip(episodes, paths, strict=True):
        video_starts = [start for _, start in episode.videos.values()]
        episode_keys.append(
            (episode.index, [digests[path] for path in episode_paths], video_starts)
        )
    dataset_key = str(meta.root.absolute()), meta.info.fps, meta.tasks, msgspec.to_builtins(layout)
    cached = entry("episodes", VERSION, dataset_key, cameras, episode_keys)

    def build(out: Appender) -> dict[str, Any]:
        reader = _EpisodeReader(meta, layout, cameras)
        kept, skipped, tasks, image_ids = [], [], [], []
        out.add("values", np.zeros(0, np.float32))
        with reporter.task("Reading episodes", len(episodes)) as advance:
            for done, (episode, episode_paths) in enumerate(zip(episodes, paths, strict=True), 1):
                try:
                    values, task_ids, episode_image_ids, gap = reader.read(episode)
                except (BadEpisode, UnreadableMedia) as error:
                    skipped.append((episode.index, str(error)))
                    continue
                out.add("values", values.ravel())
                tasks.append(task_ids)
                image_ids.append(episode_image_ids.ravel())
                image_digest = digest([digests[path] for path in episode_paths[1:]])
                values_digest = _episode_digest(meta, values, task_ids)
                kept.append(
                    _CachedEpisode(episode.index, len(values), values_digest, image_digest, gap)
                )
                advance(done, "")
        out.add("tasks", np.concatenate([np.zeros(0, np.int64), *tasks]))
        out.add("numbers", np.concatenate([np.zeros(0, np.int64), *image_ids]))
        return {"kept": msgspec.to_builtins(kept), "faults": skipped}

    arrays = Arrays.cached(cached, build)
    return Frames(meta, layout, cameras, arrays)


def _episode_digest(meta: Metadata, values: np.ndarray, tasks: np.ndarray) -> int:
    """Ignores the images, so that repacking videos does not move an episode to another split."""
    instructions = [meta.tasks[task] for task, _ in itertools.groupby(tasks.tolist())]
    return digest(xxhash.xxh3_64_intdigest(values.tobytes()), instructions)


class _EpisodeReader:
    def __init__(self, meta: Metadata, layout: RobotLayout, cameras: Sequence[str]) -> None:
        self.meta, self.layout, self.cameras = meta, layout, cameras
        # Version 3.0 packs many episodes into a file.
        self._table: Callable[[Path], pa.Table] = lru_cache(1)(self._read_table)
        self._frame_times = lru_cache(2 * len(cameras))(frame_times)

    def read(self, episode: Episode) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Each frame's state and action, task index and image ids; and the longest gap in time."""
        table = self._table(episode.table)
        rows = np.flatnonzero(_read_column(table, "episode_index", 1) == episode.index)
        if not len(rows):
            raise BadEpisode(f"{episode.table} has none of its frames. Copy the whole data set.")
        times = _read_column(table.take(rows), "timestamp", 1)[:, 0]
        if not np.isfinite(times).all():
            raise BadEpisode("a timestamp is not finite. Record it again.")
        order = np.argsort(times, kind="stable")
        rows, times = rows[order], times[order]
        episode_table = table.take(rows)
        values = np.hstack(
            [
                _read_channel(episode_table, channel)
                for channel in (self.layout.state, self.layout.action)
            ]
        )
        tasks = _read_column(episode_table, "task_index", 1)[:, 0]
        if unknown := set(tasks.tolist()) - self.meta.tasks.keys():
            raise BadEpisode(
                f"its task {min(unknown):.0f} is not among meta's tasks. Add it there."
            )
        image_ids = np.zeros((len(rows), len(self.cameras)), np.int64)
        for camera_index, camera in enumerate(self.cameras):
            video = episode.videos.get(camera)
            image_ids[:, camera_index] = self._match_frames(*video, times) if video else rows
        return values, tasks.astype(np.int64), image_ids, self._gap(times)

    def _gap(self, times: np.ndarray) -> float:
        longest = float(np.diff(times).max(initial=0))
        return longest if longest > GAP_FRAMES / self.meta.info.fps else 0.0

    def _read_table(self, path: Path) -> pa.Table:
        channels = self.layout.state, self.layout.action
        columns = {name for channel in channels for name, _ in channel.columns}
        columns |= {"episode_index", "timestamp", "task_index"}
        embedded = {name for name in self.cameras if self.meta.info.features[name].dtype == "image"}
        if not path.is_file():
            raise BadEpisode(f"{path} is missing. Copy the whole data set.")
        try:
            if missing := (columns | embedded) - set(pq.read_schema(path).names):
                raise BadEpisode(f"{path} has no column {min(missing)}. Fix it, or meta/info.json.")
            return pq.read_table(path, columns=sorted(columns))
        except (OSError, pa.ArrowException):
            raise BadEpisode(f"{path} is damaged. Copy it again.") from None

    def _match_frames(self, path: Path, start: float, times: np.ndarray) -> np.ndarray:
        """The pts of the video frame nearest to each of `times`, within half a frame."""
        if not path.is_file():
            raise BadEpisode(f"{path} is missing. Copy it, or choose other --dataset.cameras.")
        pts, seconds = self._frame_times(path)
        tolerance = 0.5 / self.meta.info.fps
        # Some recorders start the clock a frame or two before the video.
        for targets in (start + times, start + times - times[0]) if len(pts) else ():
            nearest = ((seconds[1:] + seconds[:-1]) / 2).searchsorted(targets)
            matched: np.ndarray = pts[nearest]
            if (np.abs(seconds[nearest] - targets) <= tolerance * 1.01).all():
                return matched
        end, needed = seconds.max(initial=0), start + times[-1]
        cause = "lacks some of its frames"
        if end < needed - tolerance:
            cause = f"ends at {end:.2f} s, and the episode at {needed:.2f} s"
        if gap := self._gap(times):
            raise BadEpisode(f"{describe_gap(gap)}, and {path} {cause}. Record it again.")
        raise BadEpisode(f"{path} {cause}. Copy or record it again.")


def describe_gap(seconds: float) -> str:
    return f"its timestamps have a gap of {seconds:.2f} s"


def _read_channel(table: pa.Table, channel: Channel) -> np.ndarray:
    parts = [_read_column(table, name, width) for name, width in channel.columns]
    with np.errstate(over="ignore"):
        values = np.hstack([np.zeros((len(table), 0)), *parts]).astype(np.float32)
    if len(bad := np.argwhere(~np.isfinite(values[:, channel.picks]))):
        frame, dim = bad[0]
        name = channel.names[channel.picks[dim]]
        raise BadEpisode(f"{name} is not finite at frame {frame}. Fix it, or record it again.")
    return values


def _read_column(table: pa.Table, name: str, width: int) -> np.ndarray:
    """A column as float64 [rows, width]. An empty cell of a scalar column becomes NaN."""
    values = table[name].combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    while pa.types.is_nested(values.type) and hasattr(values, "value_lengths"):
        if len(values.value_lengths().unique()) > 1:
            raise BadEpisode(f"{name} changes its length from frame to frame. Record it again.")
        values = values.flatten()
    try:
        numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return np.reshape(numbers, (len(table), width))
    except (pa.ArrowException, ValueError):
        raise BadEpisode(
            f"{name} is not {width} numbers a frame, as meta/info.json says."
        ) from None
