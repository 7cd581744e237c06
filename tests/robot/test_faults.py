"""What `check` says of episodes, with one fault planted in each of some good ones."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import trainloom
from tests.robots import TOP, WRIST, load_frames, make_arm, table_path
from tests.support import make, train
from trainloom.robot.depth import depth_to_rgb
from trainloom.robot.video import video_writer

FPS, JOINTS = 10, ["pan", "lift", "grip"]


def reach(seed, length=40):
    """Smooth joint angles, with a sensor's noise."""
    rng = np.random.default_rng(seed)
    waves = np.sin(np.linspace(0, rng.uniform(3, 6), length)[:, None] + rng.uniform(0, 1, 3))
    return np.array([20, -90, 50]) + 30 * waves + rng.normal(0, 0.05, (length, 3))


def write_episodes(root, episodes):
    """Each is a dict with `state`, and perhaps `action`, `times`, `seen` states or `gain`."""
    make_arm(root, width=3, cameras=(TOP,))
    for index, episode in enumerate(episodes):
        state = episode["state"]
        times = episode.get("times", np.arange(len(state)) / FPS)
        columns = {
            "observation.state": state.tolist(),
            "action": episode.get("action", state).tolist(),
            "timestamp": times,
            "episode_index": [index] * len(state),
            "task_index": [5] * len(state),
        }
        pq.write_table(pa.table(columns), table_path(root, index))
        with video_writer(root / f"videos/chunk-000/{TOP}/episode_{index:06d}.mp4", FPS) as write:
            seen = episode.get("seen", state)
            for frame in np.searchsorted(times, np.arange(0, times[-1] + 0.01, 1 / FPS) - 0.01):
                image = np.full((32, 32, 3), 100)
                image[:8], image[8:16], image[16:24] = 128 + 3 * (seen[frame] - [20, -90, 50])
                write(np.uint8(image.clip(0, 255) * episode.get("gain", 1)))
    listed = [{"episode_index": n, "length": len(x["state"])} for n, x in enumerate(episodes)]
    return make(root, {"meta/episodes.jsonl": "\n".join(map(json.dumps, listed))})


def checked(cli, folder):
    return json.loads(cli("check", "pi0", folder, "--json")[0])


def test_each_planted_fault_is_named_and_no_good_episode(cli, tmp_path):
    spiked, half_frozen = reach(4), reach(9)
    spiked[17, 1] += 90
    half_frozen[15:] = half_frozen[15]
    planted = {
        "frozen": {"state": reach(1), "seen": reach(1)[[0] * 40]},
        "black": {"state": reach(2), "gain": 0.02},
        "still": {"state": reach(3)[0] + np.random.default_rng(0).normal(0, 0.05, (40, 3))},
        "action[j1] has a spike at frame 17": {"state": reach(4), "action": spiked},
        "only 5 frames": {"state": reach(5)[:5]},
        "copy of episode 0": {"state": reach(103)},
        "gap of 1.10 s": {"state": reach(7), "times": np.r_[:20, 30:50] / FPS},
        "radians": {"state": np.radians(reach(8)), "seen": reach(8)},
        "is frozen": {"state": reach(9), "seen": half_frozen},
    }
    good = [{"state": reach(100 + n, 25 + 5 * n)} for n in (3, 0, 1, 2, 4, 5, 6, 7, 8, 9)]
    found = checked(cli, write_episodes(tmp_path, [*good[:9], *planted.values(), good[9]]))
    assert [x["episode"] for x in found["bad_episodes"]] == list(range(9, 18))
    for fault, cause in zip(found["bad_episodes"], planted, strict=True):
        assert cause in fault["why"]
    assert (found["good_episodes"], found["idle_starts"]) == (["0:9,18"], [])
    assert len(load_frames(tmp_path, dataset__episodes="0:9,18").episodes) == 10


@pytest.mark.parametrize("flags", [(), ("--human",)])
def test_recorded_episodes_raise_no_alarm(flags, cli, tmp_path):
    cli("record", "blocks", "--out", tmp_path / "a", "--episodes", 30, *flags)
    found = checked(cli, tmp_path / "a")
    assert found["bad_episodes"] == []
    assert len(found["idle_starts"]) > 10 if flags else not found["idle_starts"]


def test_a_bump_in_a_joint_that_only_some_episodes_use_is_no_spike(cli, tmp_path):
    states = [reach(n) * [1, 1, 1 if n < 1 else 0.001] for n in range(9)]
    states[5][20, 2] += 5
    assert (
        checked(cli, write_episodes(tmp_path, [{"state": x} for x in states]))["bad_episodes"] == []
    )


def test_idle_starts_are_reported_and_trimmed(cli, tmp_path):
    waiting = np.concatenate([reach(0)[[0] * 20], reach(0)])
    data = write_episodes(tmp_path / "a", [{"state": x} for x in (waiting, reach(1), reach(2))])
    (idle,) = checked(cli, data)["idle_starts"]
    assert idle["seconds"] == pytest.approx(2, abs=0.2)
    flags = "--preset", "tiny", "--validation.share", 0, "--dataset.trim-idle", "--json"
    assert (
        json.loads(cli("prepare", "pi0", data, *flags)[0])["usable"] == 140 - idle["seconds"] * FPS
    )


def edit_info(root, change):
    path = root / "meta" / "info.json"
    change((info := json.loads(path.read_bytes()))["features"])
    path.write_text(json.dumps(info), encoding="utf-8")


def renamed(root, names):
    edit_info(
        root, lambda x: [x[key].update(names=names) for key in ("action", "observation.state")]
    )
    return root


def test_joints_are_matched_by_name(cli, tmp_path):
    states = [reach(n) for n in range(3)]
    first = renamed(write_episodes(tmp_path / "a", [{"state": x} for x in states]), JOINTS)
    turned = [{"state": x[:, [2, 0, 1]]} for x in states]
    second = renamed(write_episodes(tmp_path / "b", turned), ["grip.pos", "main_pan", "lift"])
    run = train("pi0", first, tmp_path / "run", 1, second, "--validation.share", 0)
    model = trainloom.load(run)
    assert model.recipe.robots["arm"].state.centre == pytest.approx(np.mean(states, (0, 1)))
    scores = [trainloom.evaluate(model, x)["baselines"]["holding still"] for x in (first, second)]
    assert scores[0] == pytest.approx(scores[1])
    words = "train", "pi0", first, renamed(second, ["a", "b", "c"]), "--out", tmp_path / "other"
    assert "the same names" in cli(*words, "--preset", "tiny", status=2)[1]


@pytest.mark.parametrize(
    ("kind", "dtype", "unit"), [("png", np.uint16, 1), ("tiff", np.float32, 1e-3)]
)
def test_depth_maps_are_scaled(kind, dtype, unit, tmp_path):
    root = make_arm(tmp_path, cameras=(WRIST,))
    table = pq.read_table(table_path(root, 0))
    millimetres = np.repeat([[0, 300, 600, 2000]], 16, 0).repeat(4, 1)
    Image.fromarray(dtype(millimetres * unit)).save(file := io.BytesIO(), kind)
    cells = pa.array([{"bytes": file.getvalue()}] * len(table))
    pq.write_table(
        table.set_column(table.schema.get_field_index(WRIST), WRIST, cells), table_path(root, 0)
    )
    frames = load_frames(root)
    shades = frames.images(frames[0])[WRIST]
    assert shades[0, ::4, 0].tolist() == [0, 69, 91, 132]
    assert (shades == depth_to_rgb(millimetres)).all()


def test_an_unknown_camera_type_is_named(cli, tmp_path):
    edit_info(make_arm(tmp_path), lambda features: features[WRIST].update(dtype="point_cloud"))
    assert f"{WRIST} as point_cloud" in cli("check", "pi0", tmp_path)[0]
    assert f"{WRIST} as point_cloud" in cli("prepare", "pi0", tmp_path, "--preset", "tiny")[1]


def test_stray_files_and_a_stale_file_index_lose_no_episode(episodes, tmp_path):
    root = shutil.copytree(episodes, tmp_path / "a")
    table = pq.read_table(path := root / "data/chunk-000/file-000.parquet")
    is_late = np.array(table["episode_index"]) > 3
    pq.write_table(table.filter(~is_late), path)
    pq.write_table(table.filter(is_late), path.with_name("file-001.parquet"))
    make(root, {f"{x}/chunk-000/._file-000.parquet": "junk" for x in ("data", "meta/episodes")})
    assert (load_frames(root).digests == load_frames(episodes).digests).all()
    assert len(load_frames(root, dataset__find_moved=False).episodes) == 4  # as older runs read it
