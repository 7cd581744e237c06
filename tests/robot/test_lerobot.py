"""Reading LeRobot data sets, intact and broken."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.robots import (
    FRAMES,
    TOP,
    WRIST,
    load_frames,
    make_arm,
    shade,
    table_path,
    video_path,
    write_video,
)
from trainloom.errors import TrainloomError
from trainloom.robot import recording
from trainloom.robot.lerobot import read_metadata
from trainloom.robot.simulators import Blocks
from trainloom.robot.video import resize_with_padding


@pytest.fixture
def arm(tmp_path):
    return make_arm(tmp_path / "arm")


def edit_column(root, episode, name, edit):
    table = pq.read_table(path := table_path(root, episode))
    edit(values := table[name].to_pylist())
    pq.write_table(table.drop_columns(name).append_column(name, pa.array(values)), path)


@pytest.mark.parametrize("start", [0, 0.1], ids=["on time", "a clock that starts late"])
@pytest.mark.parametrize("cache_gb", [1, 0], ids=["cached", "on the fly"])
def test_each_frame_gets_its_images_and_task(tmp_path, start, cache_gb):
    frames = load_frames(make_arm(tmp_path, start=start), dataset__cache_gb=cache_gb)
    assert len(frames) == 3 * FRAMES
    for row in np.random.default_rng(0).permutation(len(frames)):
        images, expected = frames.images(frames[row]), shade(*divmod(row, FRAMES))
        assert abs(int(images[TOP][8, 8, 1]) - expected) <= 3
        assert not images[TOP][:4].any()
        assert images[WRIST][0, 0].tolist() == [expected, 0, 0]
        assert frames.task(row) == ("wave", "در را ببند", "wave")[row // FRAMES]


def test_a_recording_reads_back_from_its_packed_files(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(recording, "EPISODES_PER_FILE", 2)
    cli("record", "blocks", "--out", tmp_path / "set", "--episodes", 5)
    demos = [demo for demo, _ in zip(recording.demonstrations(Blocks(), 0), range(5), strict=False)]
    frames = load_frames(tmp_path / "set", dataset__episodes="1,3:5", vision__size=64)
    chosen = [demos[index] for index in (1, 3, 4)]
    assert (
        frames.states_and_actions()[1] == np.concatenate([demo.actions for demo in chosen])
    ).all()
    truth = np.concatenate([demo.images for demo in chosen]).astype(np.float32)
    for row in range(len(frames)):
        (image,) = frames.images(frames[row]).values()
        errors = np.square(truth - image).mean((1, 2, 3))
        assert errors[row] < errors.min() + 1
    assert frames.name(len(chosen[0].states)).endswith("episode 3, frame 0")
    assert not json.loads(cli("check", "pi0", tmp_path / "set", "--json")[0])["problems"]


CORRUPTIONS = {
    "is missing": lambda root: video_path(root, 1).unlink(),
    "ends at 0.40 s, and the episode at 0.70": lambda root: write_video(video_path(root, 1), 1, 5),
    "is no video": lambda root: video_path(root, 1).write_bytes(b"#EXTM3U\n"),
    "parquet is missing": lambda root: table_path(root, 1).unlink(),
    "parquet is damaged": lambda root: table_path(root, 1).write_bytes(b"PAR1"),
    "none of its frames": lambda root: shutil.copy(table_path(root, 0), table_path(root, 1)),
    "action[j2] is not finite at frame 3": lambda root: edit_column(
        root, 1, "action", lambda rows: rows[3].__setitem__(2, float("nan"))
    ),
    "changes its length": lambda root: edit_column(root, 1, "action", lambda rows: rows[3].pop()),
    "task 9 is not": lambda root: edit_column(
        root, 1, "task_index", lambda rows: rows.__setitem__(0, 9)
    ),
}


@pytest.mark.parametrize("message", CORRUPTIONS)
def test_check_names_a_bad_episode_and_keeps_the_others(arm, cli, message):
    CORRUPTIONS[message](arm)
    result = json.loads(cli("check", "pi0", arm, "--json")[0])
    (skipped,) = result["skipped"]
    assert result["usable"] == 2 * FRAMES
    assert skipped["where"].endswith("episode 1")
    assert message in skipped["why"]


def test_check_finds_stale_totals_and_what_never_changes(arm, cli):
    listing = arm / "meta/episodes.jsonl"
    listing.write_text(listing.read_text().replace('1, "length": 8', '1, "length": 9'))
    for episode in range(3):
        edit_column(arm, episode, "action", lambda rows: [row.__setitem__(1, 2.0) for row in rows])
    edit_column(arm, 2, "observation.state", lambda rows: rows.__setitem__(slice(8), rows[:1] * 8))
    output = cli("check", "pi0", arm)[0]
    assert "total_frames 24, and 25 are listed" in output
    assert "episode 1 is listed with 9 frames, and has 8" in output
    assert "never changes action[j1]." in output
    assert "episode 2 never changes observation.state" in output


def test_a_camera_without_files_is_refused_unless_another_works(tmp_path, arm, cli):
    no_videos = make_arm(tmp_path / "blind", cameras=[TOP])
    for root in (arm, no_videos):
        shutil.rmtree(root / "videos")
    assert load_frames(arm).cameras == [WRIST]
    assert "--dataset.cameras none" in cli("prepare", "pi0", no_videos, status=2)[1]
    assert "has no videos" in cli("check", "pi0", no_videos)[0]
    flags = "--preset", "tiny", "--steps", 2, "--dataset.cameras", "none"
    assert "no camera" in cli("train", "pi0", no_videos, "--out", tmp_path / "run", *flags)[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_metadata_as_windows_saves_it(arm, encoding):
    clean = read_metadata(arm)
    for path in (arm / "meta").iterdir():
        path.write_bytes((path.read_text("utf-8") + "\n\n").replace("\n", "\r\n").encode(encoding))
    assert read_metadata(arm) == clean


JSON = st.recursive(
    st.none() | st.integers(-2, 2**70) | st.sampled_from(["", "../x", "{a.b}", "{video_key:9d}"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("shape"), inner),
)


def test_any_value_in_info_is_read_or_refused_with_a_message(arm):
    path = arm / "meta/info.json"
    info = json.loads(path.read_bytes())

    @settings(max_examples=60, derandomize=True, deadline=None)
    @given(st.sampled_from([*info, "chunks_size"]), JSON)
    def check_value(key, value):
        path.write_text(json.dumps(info | {key: value}))
        try:
            meta = read_metadata(arm)
        except TrainloomError as error:
            assert "info.json" in str(error)  # noqa: PT017
        else:
            assert all(
                episode.table.resolve().is_relative_to(arm.resolve()) for episode in meta.episodes
            )

    check_value()


def test_an_image_is_scaled_down_and_centred_on_black():
    small = resize_with_padding(Image.new("RGB", (640, 481), "white"), 224)
    assert np.flatnonzero(small[:, 0, 0]).tolist() == list(range(28, 196))
