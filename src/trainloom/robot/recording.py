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
from trainloom.robot.lerobot import ACTION, STATE
from trainloom.robot.simulators.base import CAMERA, RECORDING, Simulator
from trainloom.robot.video import video_writer
from trainloom.storage import files

PER_FILE, PER_CHUNK, PATIENCE = 250, 1000, 20  # episodes, files, and failures in a row
DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_COUNTERS = ("frame_index", "episode_index", "index", "task_index")


class Demonstration(NamedTuple):
    task: str
    pictures: np.ndarray
    states: np.ndarray
    actions: np.ndarray


def demonstrations(simulator: Simulator, seed: int) -> Iterator[Demonstration]:
    """Successful episodes. The expert's action is recorded, and a jolted one carried out."""
    for number in itertools.count():
        for attempt in range(PATIENCE):
            rng = np.random.default_rng([RECORDING, seed, number, attempt])
            task, frames, outcome = simulator.reset(number, rng), list[Any](), None
            while outcome is None and len(frames) < simulator.limit:
                frames.append(
                    (simulator.picture(), simulator.state(), action := simulator.expert())
                )
                outcome = simulator.step(rng.normal(action, simulator.jolts))
            if outcome:
                yield Demonstration(task, *map(np.stack, zip(*frames, strict=True)))
                break
        else:
            raise TrainloomError(f"The expert keeps failing at {task!r}. Leave that task out.")


def record(simulator: Simulator, out: Path, count: int, seed: int, reporter: Reporter) -> int:
    """Returns the number of frames. The folder appears whole, or not at all."""
    files.require_unused(out)
    with files.atomically(out) as root, reporter.task("Recording", count) as advance:
        writer, source = _Writer(root, simulator), demonstrations(simulator, seed)
        for number, first in enumerate(range(0, count, PER_FILE)):
            for _ in writer.fill(number, itertools.islice(source, min(PER_FILE, count - first))):
                advance(len(writer.episodes), "")
        return writer.finish()


class _Writer:
    def __init__(self, root: Path, simulator: Simulator) -> None:
        self.root, self.simulator, self.frames = root, simulator, 0
        self.episodes: list[dict[str, Any]] = []
        self.tasks: dict[str, int] = {}
        self.values: dict[str, list[np.ndarray]] = {STATE: [], ACTION: [], CAMERA: []}

    def _path(self, name: str) -> Path:
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def fill(self, number: int, own: Iterator[Demonstration]) -> Iterator[None]:
        """One table and one video. Yields after each episode."""
        place = dict(zip(("chunk_index", "file_index"), divmod(number, PER_CHUNK), strict=True))
        fps, first, tables = self.simulator.fps, self.frames, []
        with video_writer(self._path(VIDEO.format(video_key=CAMERA, **place)), fps) as film:
            for take in own:
                for picture in take.pictures:
                    film(picture)
                tables.append(self._table(take))
                start, self.frames = self.frames, self.frames + len(take.states)
                times = {"from_timestamp": start - first, "to_timestamp": self.frames - first}
                self.episodes.append(
                    {
                        "episode_index": len(self.episodes),
                        "tasks": [take.task],
                        "length": len(take.states),
                        "dataset_from_index": start,
                        "dataset_to_index": self.frames,
                        **{f"data/{key}": x for key, x in place.items()},
                        **{f"videos/{CAMERA}/{key}": x for key, x in place.items()},
                        **{f"videos/{CAMERA}/{key}": x / fps for key, x in times.items()},
                        **{f"meta/episodes/{key}": 0 for key in place},
                    }
                )
                self.shape = take.pictures.shape[1:]
                pixels = take.pictures[0, ::4, ::4].reshape(-1, 3, 1, 1) / np.float32(255)
                for key, x in zip(self.values, (take.states, take.actions, pixels), strict=True):
                    self.values[key].append(x)
                yield
        pq.write_table(pa.concat_tables(tables), self._path(DATA.format(**place)))

    def _table(self, take: Demonstration) -> pa.Table:
        order, task = np.arange(len(take.states)), self.tasks.setdefault(take.task, len(self.tasks))
        counters = np.broadcast_arrays(order, len(self.episodes), self.frames + order, task)
        return pa.table(
            {
                STATE: pa.FixedSizeListArray.from_arrays(take.states.ravel(), take.states.shape[1]),
                ACTION: pa.FixedSizeListArray.from_arrays(
                    take.actions.ravel(), take.actions.shape[1]
                ),
                "timestamp": (order / self.simulator.fps).astype(np.float32),
                **dict(zip(_COUNTERS, counters, strict=True)),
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
            own = {name: getattr(values, name)(0) for name in ("min", "max", "mean", "std")}
            own |= {f"q{at:02d}": np.percentile(values, at, axis=0) for at in (1, 99)}
            stats[key] = {name: x.tolist() for name, x in own.items()} | {"count": [self.frames]}
        for name, content in (("stats", stats), ("info", self._info())):
            self._path(f"meta/{name}.json").write_text(json.dumps(content, indent=1), "utf-8")
        return self.frames

    def _info(self) -> dict[str, Any]:
        simulator = self.simulator
        vectors = {STATE: simulator.state_names, ACTION: simulator.action_names}
        video = {"video.fps": simulator.fps, "video.codec": "h264", "video.pix_fmt": "yuv420p"}
        axes = ["height", "width", "channels"]
        return {
            "codebase_version": "v3.0",
            "robot_type": simulator.robot,
            "total_episodes": len(self.episodes),
            "total_frames": self.frames,
            "total_tasks": len(self.tasks),
            "chunks_size": PER_CHUNK,
            "fps": simulator.fps,
            "splits": {"train": f"0:{len(self.episodes)}"},
            "data_path": DATA,
            "video_path": VIDEO,
            "features": {
                **{
                    k: {"dtype": "float32", "shape": [len(x)], "names": x}
                    for k, x in vectors.items()
                },
                CAMERA: {"dtype": "video", "shape": self.shape, "names": axes, "info": video},
                "timestamp": {"dtype": "float32", "shape": [1], "names": None},
                **{key: {"dtype": "int64", "shape": [1], "names": None} for key in _COUNTERS},
            },
        }
