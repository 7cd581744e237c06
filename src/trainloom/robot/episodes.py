"""A LeRobot data set's usable episodes, as frames. Their numbers are copied into the cache."""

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
from trainloom.robot.images import Images, Source
from trainloom.robot.lerobot import Episode, Metadata
from trainloom.robot.space import Channel, RobotLayout
from trainloom.robot.video import Unreadable, frame_times
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import cache_folder, content_digests, digest

VERSION = 1
_STRIDE = np.uint64(0x9E3779B97F4A7C15)  # spreads the hashes of an episode's frames


class BadEpisode(Exception):
    """Why an episode cannot be used."""


class _Kept(msgspec.Struct):
    index: int
    length: int
    digest: int
    pictures: int  # a hash of their files


class Frame(NamedTuple):
    frames: "Frames"
    row: int
    episode: int  # its place among the usable ones
    end: int  # the row after the episode's last


@dataclass
class Frames(Examples):
    meta: Metadata
    layout: RobotLayout
    cameras: Sequence[str]
    arrays: Arrays

    def __post_init__(self) -> None:
        index, listed = self.arrays.index, {one.index: one for one in self.meta.episodes}
        kept = msgspec.convert(index["kept"], list[_Kept])
        self.episodes = [listed[one.index] for one in kept]
        self.skipped = [Skipped(self._where(at), why) for at, why in index["faults"]]
        self.starts = np.cumsum([0, *(one.length for one in kept)])
        sizes = np.diff(self.starts)
        self.lengths = np.ones(self.starts[-1], np.float32)
        self.groups = np.array([one.digest for one in kept], np.uint64).repeat(sizes)
        within = np.arange(len(self)) - self.starts[:-1].repeat(sizes)
        pictures = np.array([one.pictures for one in kept], np.uint64).repeat(sizes)
        self.digests = (self.groups ^ pictures) + within.astype(np.uint64) * _STRIDE
        self.sources = [[_source(one, name) for name in self.cameras] for one in self.episodes]
        self._pictures: Images | None = None

    def __getitem__(self, index: int) -> Frame:
        episode = int(self.starts.searchsorted(index, side="right")) - 1
        return Frame(self, index, episode, int(self.starts[episode + 1]))

    def name(self, index: int) -> str:
        at = self[index].episode
        return f"{self._where(self.episodes[at].index)}, frame {index - self.starts[at]}"

    def _where(self, episode: int) -> str:
        return f"{self.meta.root}, episode {episode}"

    @cached_property
    def _columns(self) -> tuple[np.ndarray, ...]:
        """Views of the cache, kept since making them took a fifth of loading a frame."""
        both, width = self.arrays["values"].reshape(len(self), -1), len(self.layout.state.names)
        numbers = self.arrays["numbers"].reshape(len(self), len(self.cameras))
        return both[:, :width], both[:, width:], self.arrays["tasks"], numbers

    def __getstate__(self) -> dict[str, Any]:
        """A loader worker maps the cache itself."""
        return {name: value for name, value in vars(self).items() if name != "_columns"}

    def vectors(self) -> tuple[np.ndarray, ...]:
        """The state and the action of every frame."""
        return self._columns[:2]

    def task(self, row: int) -> str:
        return self.meta.tasks[self._columns[2].item(row)]

    def tasks(self) -> list[str]:
        return [self.meta.tasks[index] for index in np.unique(self._columns[2]).tolist()]

    def numbers(self) -> np.ndarray:
        """Of each frame's picture in each camera's source."""
        return self._columns[3]

    def decode(self, size: int, room: float, reporter: Reporter) -> None:
        """Make `pictures` ready."""
        wanted: dict[Source, list[np.ndarray]] = {}
        for sources, (start, end) in zip(
            self.sources, itertools.pairwise(self.starts), strict=True
        ):
            for source, numbers in zip(sources, self.numbers()[start:end].T, strict=True):
                wanted.setdefault(source, []).append(numbers)
        merged = {source: np.unique(np.concatenate(parts)) for source, parts in wanted.items()}
        self._pictures = Images(merged, size, room, reporter)

    def pictures(self, frame: Frame) -> dict[str, np.ndarray]:
        assert self._pictures
        sources, numbers = self.sources[frame.episode], self.numbers()[frame.row].tolist()
        return dict(zip(self.cameras, map(self._pictures.get, sources, numbers), strict=True))


def _source(episode: Episode, camera: str) -> Source:
    if camera in episode.videos:
        return Source(episode.videos[camera][0], None)
    return Source(episode.table, camera)


def read_frames(
    meta: Metadata,
    episodes: Sequence[Episode],
    layout: RobotLayout,
    cameras: Sequence[str],
    reporter: Reporter,
) -> Frames:
    paths = [[one.table, *(_source(one, name).path for name in cameras)] for one in episodes]
    unique = list(dict.fromkeys(itertools.chain(*paths)))
    content = dict(zip(unique, content_digests(list(map(str, unique))), strict=True))
    listed = [
        (one.index, [content[path] for path in own], [start for _, start in one.videos.values()])
        for one, own in zip(episodes, paths, strict=True)
    ]
    given = str(meta.root.absolute()), meta.info.fps, meta.tasks, msgspec.to_builtins(layout)
    name = digest(VERSION, given, cameras, listed)

    def build(out: Appender) -> dict[str, Any]:
        reader = _Reader(meta, layout, cameras)
        kept, faults, tasks, numbers = [], [], [], []
        out.add("values", np.zeros(0, np.float32))
        with reporter.task("Reading episodes", len(episodes)) as advance:
            for done, (one, own) in enumerate(zip(episodes, paths, strict=True), 1):
                try:
                    values, task, number = reader.read(one)
                except (BadEpisode, Unreadable) as fault:
                    faults.append((one.index, str(fault)))
                    continue
                out.add("values", values.ravel())
                tasks.append(task)
                numbers.append(number.ravel())
                pictures = digest([content[path] for path in own[1:]])
                kept.append(_Kept(one.index, len(values), _hashed(meta, values, task), pictures))
                advance(done, "")
        out.add("tasks", np.concatenate([np.zeros(0, np.int64), *tasks]))
        out.add("numbers", np.concatenate([np.zeros(0, np.int64), *numbers]))
        return {"kept": msgspec.to_builtins(kept), "faults": faults}

    arrays = Arrays.cached(cache_folder() / "episodes" / f"{name:016x}.bin", build)
    return Frames(meta, layout, cameras, arrays)


def _hashed(meta: Metadata, values: np.ndarray, tasks: np.ndarray) -> int:
    """Without the pictures, so that an episode keeps its side when its videos are repacked."""
    said = [meta.tasks[task] for task, _ in itertools.groupby(tasks.tolist())]
    return digest(xxhash.xxh3_64_intdigest(values.tobytes()), said)


class _Reader:
    def __init__(self, meta: Metadata, layout: RobotLayout, cameras: Sequence[str]) -> None:
        self.meta, self.layout, self.cameras = meta, layout, cameras
        # Version 3.0 packs many episodes into a file.
        self._table: Callable[[Path], pa.Table] = lru_cache(1)(self._read_table)
        self._times = lru_cache(2 * len(cameras))(frame_times)

    def read(self, episode: Episode) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each frame's state and action, its task, and the numbers of its pictures."""
        table = self._table(episode.table)
        rows = np.flatnonzero(_column(table, "episode_index", 1) == episode.index)
        if not len(rows):
            raise BadEpisode(f"{episode.table} has none of its frames. Copy the whole data set.")
        times = _column(table.take(rows), "timestamp", 1)[:, 0]
        if not np.isfinite(times).all():
            raise BadEpisode("a timestamp is not finite. Record it again.")
        order = np.argsort(times, kind="stable")
        rows, times = rows[order], times[order]
        own = table.take(rows)
        values = np.hstack([_vectors(own, one) for one in (self.layout.state, self.layout.action)])
        tasks = _column(own, "task_index", 1)[:, 0]
        if unknown := set(tasks.tolist()) - self.meta.tasks.keys():
            raise BadEpisode(
                f"its task {min(unknown):.0f} is not among meta's tasks. Add it there."
            )
        numbers = np.zeros((len(rows), len(self.cameras)), np.int64)
        for at, camera in enumerate(self.cameras):
            video = episode.videos.get(camera)
            numbers[:, at] = self._stamps(*video, times) if video else rows
        return values, tasks.astype(np.int64), numbers

    def _read_table(self, path: Path) -> pa.Table:
        channels = self.layout.state, self.layout.action
        wanted = {name for channel in channels for name, _ in channel.columns}
        wanted |= {"episode_index", "timestamp", "task_index"}
        embedded = {name for name in self.cameras if self.meta.info.features[name].dtype == "image"}
        if not path.is_file():
            raise BadEpisode(f"{path} is missing. Copy the whole data set.")
        try:
            if absent := (wanted | embedded) - set(pq.read_schema(path).names):
                raise BadEpisode(f"{path} has no column {min(absent)}. Mend it, or meta/info.json.")
            return pq.read_table(path, columns=sorted(wanted))
        except (OSError, pa.ArrowException):
            raise BadEpisode(f"{path} is damaged. Copy it again.") from None

    def _stamps(self, path: Path, start: float, times: np.ndarray) -> np.ndarray:
        if not path.is_file():
            raise BadEpisode(f"{path} is missing. Copy it, or choose other --dataset.cameras.")
        stamps, seconds = self._times(path)
        reach = 0.5 / self.meta.info.fps
        # Some recorders start the clock a frame or two before the video.
        for wanted in (start + times, start + times - times[0]) if len(stamps) else ():
            nearest = ((seconds[1:] + seconds[:-1]) / 2).searchsorted(wanted)
            found: np.ndarray = stamps[nearest]
            if (np.abs(seconds[nearest] - wanted) <= reach * 1.01).all():
                return found
        end, needed = seconds.max(initial=0), start + times[-1]
        cause = "lacks some of its frames"
        if end < needed - reach:
            cause = f"ends at {end:.2f} s, and the episode at {needed:.2f} s"
        raise BadEpisode(f"{path} {cause}. Copy or record it again.")


def _vectors(table: pa.Table, channel: Channel) -> np.ndarray:
    parts = [_column(table, name, width) for name, width in channel.columns]
    with np.errstate(over="ignore"):
        values = np.hstack([np.zeros((len(table), 0)), *parts]).astype(np.float32)
    if len(bad := np.argwhere(~np.isfinite(values[:, channel.picks]))):
        frame, at = bad[0]
        name = channel.names[channel.picks[at]]
        raise BadEpisode(f"{name} is not finite at frame {frame}. Mend it, or record it again.")
    return values


def _column(table: pa.Table, name: str, width: int) -> np.ndarray:
    """In float64. An empty cell of a column of single values is NaN."""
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
