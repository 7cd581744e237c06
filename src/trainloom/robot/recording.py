"""Recording a simulator's expert as a LeRobot data set of version 3.0."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.robot.demonstrator import Person, Script
from trainloom.robot.lerobot import ACTION, STATE
from trainloom.robot.simulators.base import CAMERA, RECORDING, Simulator
from trainloom.robot.video import video_writer
from trainloom.storage import files

EPISODES_PER_FILE = 250
FILES_PER_CHUNK = 1000
MAX_ATTEMPTS = 20  # per episode
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_INDEX_COLUMNS = ("frame_index", "episode_index", "index", "task_index")


class Demonstration(NamedTuple):
    task: str
    images: np.ndarray
    states: np.ndarray
    actions: np.ndarray


def demonstrations(simulator: Simulator, seed: int, human: bool = False) -> Iterator[Demonstration]:
    """Successful episodes."""
    for episode in itertools.count():
        for attempt in range(MAX_ATTEMPTS):
            rng = np.random.default_rng([RECORDING, seed, episode, attempt])
            task = simulator.reset(episode, rng)
            frames: list[Any] = []
            outcome, demonstrator = None, (Person if human else Script)(simulator, rng)
            while outcome is None and len(frames) < simulator.max_steps:
                recorded, executed = demonstrator.actions()
                frames.append((simulator.image(), simulator.state(), recorded))
                outcome = simulator.step(executed)
            if outcome:
                yield Demonstration(task, *map(np.stack, zip(*frames, strict=True)))
                break
        else:
            raise TrainloomError(f"The expert keeps failing at {task!r}. Leave that task out.")


def record(
    simulator: Simulator, out: Path, count: int, seed: int, reporter: Reporter, human: bool = False
) -> int:
    """Records `count` episodes into `out`, atomically. Returns the number of frames."""
    with files.atomically(out) as root, reporter.task("Recording", count) as advance:
        writer = _Writer(root, simulator)
        source = demonstrations(simulator, seed, human)
        for file_number, first in enumerate(range(0, count, EPISODES_PER_FILE)):
            for _ in writer.write_file(
                file_number, itertools.islice(source, min(EPISODES_PER_FILE, count - first))
            ):
                advance(len(writer.episodes), "")
        return writer.finish()


class _Writer:
    def __init__(self, root: Path, simulator: Simulator) -> None:
        self.root, self.simulator = root, simulator
        self.num_frames = 0
        self.episodes: list[dict[str, Any]] = []
        self.tasks: dict[str, int] = {}
        self.values: dict[str, list[np.ndarray]] = {STATE: [], ACTION: [], CAMERA: []}

    def _path(self, name: str) -> Path:
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_file(self, file_number: int, demos: Iterator[Demonstration]) -> Iterator[None]:
        """Writes one parquet table and one video. Yields after each episode."""
        location = dict(
            zip(("chunk_index", "file_index"), divmod(file_number, FILES_PER_CHUNK), strict=True)
        )
        fps = self.simulator.fps
        first_frame = self.num_frames
        tables = []
        with video_writer(
            self._path(VIDEO_PATH.format(video_key=CAMERA, **location)), fps
        ) as write_frame:
            for demo in demos:
                for image in demo.images:
                    write_frame(image)
                tables.append(self._table(demo))
                start, self.num_frames = self.num_frames, self.num_frames + len(demo.states)
                frame_span = {
                    "from_timestamp": start - first_frame,
                    "to_timestamp": self.num_frames - first_frame,
                }
                self.episodes.append(
                    {
                        "episode_index": len(self.episodes),
                        "tasks": [demo.task],
                        "length": len(demo.states),
                        "dataset_from_index": start,
                        "dataset_to_index": self.num_frames,
                        **{f"data/{key}": value for key, value in location.items()},
                        **{f"videos/{CAMERA}/{key}": value for key, value in location.items()},
                        **{
                            f"videos/{CAMERA}/{key}": value / fps
                            for key, value in frame_span.items()
                        },
                        **{f"meta/episodes/{key}": 0 for key in location},
                    }
                )
                self.image_shape = demo.images.shape[1:]
                pixels = demo.images[0, ::4, ::4].reshape(-1, 3, 1, 1) / np.float32(255)
                for key, values in zip(
                    self.values, (demo.states, demo.actions, pixels), strict=True
                ):
                    self.values[key].append(values)
                yield
        pq.write_table(pa.concat_tables(tables), self._path(DATA_PATH.format(**location)))

    def _table(self, demo: Demonstration) -> pa.Table:
        frame_index = np.arange(len(demo.states))
        task_index = self.tasks.setdefault(demo.task, len(self.tasks))
        counters = np.broadcast_arrays(
            frame_index, len(self.episodes), self.num_frames + frame_index, task_index
        )
        return pa.table(
            {
                STATE: pa.FixedSizeListArray.from_arrays(demo.states.ravel(), demo.states.shape[1]),
                ACTION: pa.FixedSizeListArray.from_arrays(
                    demo.actions.ravel(), demo.actions.shape[1]
                ),
                "timestamp": (frame_index / self.simulator.fps).astype(np.float32),
                **dict(zip(_INDEX_COLUMNS, counters, strict=True)),
            }
        )

    def finish(self) -> int:
        listing = self._path("meta/episodes/chunk-000/file-000.parquet")
        pq.write_table(pa.Table.from_pylist(self.episodes), listing)
        tasks = pa.table({"task_index": list(self.tasks.values()), "task": list(self.tasks)})
        # LeRobot reads this with pandas, and needs the text as the index.
        column = {
            "name": "task",
            "pandas_type": "unicode",
            "numpy_type": "object",
            "metadata": None,
        }
        pandas = json.dumps({"index_columns": ["task"], "columns": [column]})
        pq.write_table(
            tasks.replace_schema_metadata({"pandas": pandas}), self._path("meta/tasks.parquet")
        )
        stats = {}
        for key, parts in self.values.items():
            values = np.concatenate(parts).astype(np.float64)
            summary = {name: getattr(values, name)(0) for name in ("min", "max", "mean", "std")}
            summary |= {
                f"q{percent:02d}": np.percentile(values, percent, axis=0) for percent in (1, 99)
            }
            stats[key] = {name: statistic.tolist() for name, statistic in summary.items()} | {
                "count": [self.num_frames]
            }
        for name, content in (("stats", stats), ("info", self._info())):
            self._path(f"meta/{name}.json").write_text(json.dumps(content, indent=1), "utf-8")
        return self.num_frames

    def _info(self) -> dict[str, Any]:
        simulator = self.simulator
        vectors = {STATE: simulator.state_names, ACTION: simulator.action_names}
        video = {"video.fps": simulator.fps, "video.codec": "h264", "video.pix_fmt": "yuv420p"}
        axes = ["height", "width", "channels"]
        return {
            "codebase_version": "v3.0",
            "robot_type": simulator.robot,
            "total_episodes": len(self.episodes),
            "total_frames": self.num_frames,
            "total_tasks": len(self.tasks),
            "chunks_size": FILES_PER_CHUNK,
            "fps": simulator.fps,
            "splits": {"train": f"0:{len(self.episodes)}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH,
            "features": {
                **{
                    key: {"dtype": "float32", "shape": [len(names)], "names": names}
                    for key, names in vectors.items()
                },
                CAMERA: {"dtype": "video", "shape": self.image_shape, "names": axes, "info": video},
                "timestamp": {"dtype": "float32", "shape": [1], "names": None},
                **{key: {"dtype": "int64", "shape": [1], "names": None} for key in _INDEX_COLUMNS},
            },
        }
