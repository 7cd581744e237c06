"""Reading the `meta` folder of a LeRobot data set, in versions 2.0, 2.1 and 3.0."""

import functools
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from trainloom.errors import TrainloomError

T = TypeVar("T")
VERSIONS = ("v2.0", "v2.1", "v3.0")
STATE, ACTION = "observation.state", "action"
_PLACEHOLDER = re.compile(r"\{(\w+)(:0?\d?d)?\}")


class Feature(msgspec.Struct):
    dtype: str
    shape: list[int]
    names: Any = None

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def labels(self) -> list[str]:
        """Each value's name, or its index if the data set has no names."""
        names, count = self.names, self.width
        if isinstance(names, dict):  # as {"motors": [...]}
            names = [name for group in names.values() if isinstance(group, list) for name in group]
        has_names = isinstance(names, list) and len(names) == count
        return list(map(str, names if has_names else range(count)))


class Info(msgspec.Struct):
    codebase_version: str
    fps: Annotated[float, msgspec.Meta(gt=0)]
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    robot_type: str | None = None
    chunks_size: Annotated[int, msgspec.Meta(gt=0)] = 1000
    total_episodes: int | None = None
    total_frames: int | None = None


class Slice(msgspec.Struct):
    start: int
    end: int
    original_key: str | None = None


class Modality(msgspec.Struct):
    """The named slices of GR00T's and starVLA's `modality.json`."""

    state: dict[str, Slice] = {}
    action: dict[str, Slice] = {}


class _TaskRow(msgspec.Struct):
    task_index: int
    task: str


class _EpisodeRow(msgspec.Struct):
    episode_index: int
    length: int


@dataclass(frozen=True)
class Episode:
    index: int
    length: int
    table: Path
    videos: dict[str, tuple[Path, float]]  # by camera: the file, and the episode's start in seconds


@dataclass(frozen=True)
class Metadata:
    root: Path
    info: Info
    modality: Modality
    tasks: dict[int, str]
    episodes: list[Episode]

    @property
    def robot(self) -> str:
        return self.info.robot_type or "unknown"

    @property
    def cameras(self) -> list[str]:
        return [
            key
            for key, feature in self.info.features.items()
            if feature.dtype in ("video", "image")
        ]

    @property
    def unknown_cameras(self) -> dict[str, str]:
        """Those of a type that we cannot read, with that type."""
        features = self.info.features.items()
        return {
            key: feature.dtype
            for key, feature in features
            if key.startswith("observation.image") and key not in self.cameras
        }

    def has_images(self, camera: str) -> bool:
        """False for a camera that is declared but was never recorded."""
        embedded = self.info.features[camera].dtype == "image"
        return embedded or any(episode.videos[camera][0].is_file() for episode in self.episodes)


def read_metadata(root: Path, relocate: bool = True) -> Metadata:
    path = root / "meta" / "info.json"
    if not path.is_file():
        raise TrainloomError(
            f"{root} has no meta/info.json. Give the folder of a LeRobot data set, "
            "which holds meta/ and data/."
        )
    raw = _parse_json(_read_text(path), path)
    version = raw.get("codebase_version") if isinstance(raw, dict) else None
    if version not in VERSIONS:
        raise TrainloomError(
            f"{path} has codebase_version {version}. Convert it to one of {', '.join(VERSIONS)}."
        )
    info = _convert(raw, Info, path)
    modality_path = root / "meta" / "modality.json"
    raw_modality = (
        _parse_json(_read_text(modality_path), modality_path) if modality_path.is_file() else {}
    )
    modality = _convert(raw_modality, Modality, modality_path)
    tasks = {}
    for where, row in _read_rows(root, "tasks.parquet" if version == "v3.0" else "tasks.jsonl"):
        task = _convert({"task": row.get("__index_level_0__"), **row}, _TaskRow, where)
        tasks[task.task_index] = task.task
    listing = "episodes/*/*.parquet" if version == "v3.0" else "episodes.jsonl"
    episodes: dict[int, Episode] = {}
    for where, row in _read_rows(root, listing):
        episode = _parse_episode(root, info, row, where)
        if episodes.setdefault(episode.index, episode) != episode:
            raise TrainloomError(f"{where} lists episode {episode.index} again. Keep one.")
    listed = [episodes[index] for index in sorted(episodes)]
    return Metadata(
        root,
        info,
        modality,
        tasks,
        _relocated(root, listed) if relocate and version == "v3.0" else listed,
    )


def _relocated(root: Path, episodes: list[Episode]) -> list[Episode]:
    """Editing a data set can leave an episode listed under the wrong file."""

    @functools.cache
    def episodes_in(path: Path) -> set[int]:
        try:
            return set(pq.read_table(path, columns=["episode_index"])[0].unique().to_pylist())
        except (OSError, pa.ArrowException):
            return set()  # reading the episode names the fault

    def table_of(episode: Episode) -> Path:
        if episode.index in episodes_in(episode.table):
            return episode.table
        holders = [x for x in _visible(root, "data/*/*.parquet") if episode.index in episodes_in(x)]
        return holders[0] if len(holders) == 1 else episode.table

    return [replace(episode, table=table_of(episode)) for episode in episodes]


def _visible(folder: Path, pattern: str) -> list[Path]:
    """Without what systems and editors leave behind, such as macOS's ._ files."""
    paths = ((path, path.relative_to(folder).parts) for path in folder.glob(pattern))
    return sorted(
        path for path, parts in paths if not any(x.startswith((".", "__MACOSX")) for x in parts)
    )


def _parse_episode(root: Path, info: Info, row: dict[str, Any], where: str) -> Episode:
    entry = _convert(row, _EpisodeRow, where)
    packed = info.codebase_version == "v3.0"  # many episodes share a file
    index = entry.episode_index

    def field(key: str, expected_type: type[T]) -> T:
        return _convert(row.get(key), expected_type, f"{where}, {key},")

    def file(template: str | None, prefix: str, **values: Any) -> Path:
        values |= {"episode_index": index, "episode_chunk": index // info.chunks_size}
        if packed:
            values |= {key: field(f"{prefix}/{key}", int) for key in ("chunk_index", "file_index")}
        return _format_path(root, template, values)

    videos = {
        key: (
            file(info.video_path, f"videos/{key}", video_key=key),
            field(f"videos/{key}/from_timestamp", float) if packed else 0.0,
        )
        for key, feature in info.features.items()
        if feature.dtype == "video"
    }
    return Episode(index, entry.length, file(info.data_path, "data"), videos)


def _format_path(root: Path, template: str | None, values: dict[str, Any]) -> Path:
    """Fills in a path template, which must stay inside `root`.

    `str.format` is avoided because its templates can access attributes of the values.
    """
    try:
        name = _PLACEHOLDER.sub(lambda m: format(values[m[1]], (m[2] or "")[1:]), template or "{")
    except (KeyError, ValueError):
        name = "{"
    if "{" in name or ".." in Path(name).parts or Path(name).anchor:
        raise TrainloomError(
            f"{root / 'meta' / 'info.json'} has the path {template}, which names no file inside "
            "the data set. Correct its data_path or video_path."
        )
    return root / name


def _read_rows(root: Path, pattern: str) -> Iterator[tuple[str, dict[str, Any]]]:
    paths = _visible(root / "meta", pattern)
    if not paths:
        raise TrainloomError(f"{root / 'meta' / pattern} is missing. Copy the whole data set.")
    for path in paths:
        if path.suffix == ".jsonl":
            lines = enumerate(_read_text(path).split("\n"), 1)
            rows = [(n, _parse_json(line, f"{path}:{n}")) for n, line in lines if line.strip()]
        else:
            try:
                columns = [name for name in pq.read_schema(path).names if name[:6] != "stats/"]
                rows = list(enumerate(pq.read_table(path, columns=columns).to_pylist(), 1))
            except (OSError, pa.ArrowException):
                raise TrainloomError(f"{path} is damaged. Copy it again.") from None
        for number, row in rows:
            yield f"{path}:{number}", _convert(row, dict[str, Any], f"{path}:{number}")


def _read_text(path: Path) -> str:
    raw = path.read_bytes()
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        raise TrainloomError(f"{path} is not Unicode. Save it as UTF-8.") from None


def _parse_json(text: str, where: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TrainloomError(f"{where} is not JSON ({error}). Fix it or copy it again.") from None


def _convert(raw: Any, expected_type: type[T], where: object) -> T:
    try:
        return msgspec.convert(raw, expected_type, strict=False)
    except msgspec.ValidationError as error:
        raise TrainloomError(f"{where} is not as LeRobot writes it: {error}. Fix it.") from None
