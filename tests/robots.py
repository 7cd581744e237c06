"""Small LeRobot 2.1 data sets, whose pixel values encode their episode and frame."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from trainloom.engine.reporter import Reporter
from trainloom.engine.start.resolve import resolve
from trainloom.recipes.registry import get_spec
from trainloom.robot.video import video_writer

FRAMES, FPS = 8, 10
TOP, WRIST = "observation.images.top", "observation.images.wrist"


def shade(episode, frame):
    return 30 + 60 * episode + 7 * frame


def write_video(path, episode, frames=FRAMES):
    path.parent.mkdir(parents=True, exist_ok=True)
    with video_writer(path, FPS) as write_frame:
        for frame in range(frames):
            write_frame(np.full((16, 32, 3), shade(episode, frame), np.uint8))


def table_path(root, episode):
    return root / f"data/chunk-000/episode_{episode:06d}.parquet"


def video_path(root, episode):
    return root / f"videos/chunk-000/{TOP}/episode_{episode:06d}.mp4"


def make_arm(root, robot="arm", width=4, cameras=(TOP, WRIST), start=0.0):
    """Three episodes. The top camera has video, and the wrist's images are embedded."""
    rng = np.random.default_rng(width)
    (root / "meta").mkdir(parents=True)
    (root / "data/chunk-000").mkdir(parents=True)
    for episode in range(3):
        state = rng.normal(10 * np.arange(width), 1 + np.arange(width), (FRAMES, width))
        columns = {
            "observation.state": state.tolist(),
            "action": (state + rng.normal(1, 0.1, state.shape)).tolist(),
            "timestamp": np.float32(start + np.arange(FRAMES) / FPS),
            "episode_index": [episode] * FRAMES,
            "task_index": [5 + episode % 2] * FRAMES,
        }
        if WRIST in cameras:
            pngs = [io.BytesIO() for _ in range(FRAMES)]
            for frame, png in enumerate(pngs):
                Image.new("RGB", (8, 8), (shade(episode, frame), 0, 0)).save(png, "png")
            columns[WRIST] = [{"bytes": png.getvalue(), "path": None} for png in pngs]
        if TOP in cameras:
            write_video(video_path(root, episode), episode)
        pq.write_table(pa.table(columns), table_path(root, episode), row_group_size=3)
    vector = {
        "dtype": "float32",
        "shape": [width],
        "names": [f"j{joint}" for joint in range(width)],
    }
    dtypes = {TOP: "video", WRIST: "image"}
    info = {
        "codebase_version": "v2.1",
        "robot_type": robot,
        "fps": FPS,
        "total_frames": 3 * FRAMES,
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-000/{video_key}/episode_{episode_index:06d}.mp4",
        "features": {
            **dict.fromkeys(("observation.state", "action"), vector),
            **{name: {"dtype": dtypes[name], "shape": [16, 32, 3]} for name in cameras},
        },
    }
    listings = {
        "info.json": [info],
        "episodes.jsonl": [{"episode_index": episode, "length": FRAMES} for episode in range(3)],
        "tasks.jsonl": [{"task_index": 6, "task": "در را ببند"}, {"task_index": 5, "task": "wave"}],
    }
    for name, rows in listings.items():
        lines = (json.dumps(row, ensure_ascii=False) for row in rows)
        (root / "meta" / name).write_text("\n".join(lines), encoding="utf-8")
    return root


def configure(*folders, **flags):
    flags = {key.replace("__", "."): value for key, value in flags.items()}
    flags = {"train": list(map(str, folders)), "preset": "tiny", **flags}
    return resolve("pi0", get_spec("pi0").loaded_presets(), flags)


def load_frames(folder, **flags):
    config = configure(folder, **flags)
    frames = get_spec("pi0").reader_class().read(config, folder, "train", Reporter())
    frames.decode_images(config.vision.size, config.dataset.cache_gb * 1e9, Reporter())
    return frames
