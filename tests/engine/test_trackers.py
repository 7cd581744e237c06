"""The real TensorBoard, and the real Weights & Biases offline."""

import io
import json
import shutil
import sys
import threading

import numpy as np
import pytest
from PIL import Image

from tests import toy
from tests.support import contents, metrics, tones
from trainloom import Stopped
from trainloom.audio.decode import wav_bytes
from trainloom.engine.report import trackers
from trainloom.engine.reporter import Scores

SECRET = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture
def illustrated(monkeypatch):
    Image.fromarray(np.zeros((4, 6, 3), np.uint8)).save(picture := io.BytesIO(), "PNG")
    shown = {"1.wav": wav_bytes(tones("ab"), 16000), "1.png": picture.getvalue()}
    monkeypatch.setattr(toy.Toy, "plot", lambda *_: shown)
    monkeypatch.setattr(toy.Toy, "score", lambda *_: Scores({"loss": 1.0}, [{"said": "*a*\n# b"}]))


def with_lost_steps(data, run, **flags):
    """Steps 5 to 8 are logged twice, as after a kill."""
    with pytest.raises(Stopped):
        toy.train(data, run, stop_after=8, log__every_steps=2, checkpoint__every_steps=4, **flags)
    shutil.rmtree(run / "checkpoints" / "step-00000008")
    return toy.train(data, run)


def test_tensorboard_gets_one_curve(data, run, illustrated):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    assert "without" not in with_lost_steps(data, run, log__tensorboard=True)
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    curve = {
        event.step: float(make_ndarray(event.tensor_proto)) for event in events.Tensors("loss")
    }
    assert [event.step for event in events.Tensors("loss")] == [2, 4, 6, 8, 10, 12]
    assert curve == pytest.approx({line["step"]: line["loss"] for line in metrics(run)})
    assert list(events.PluginTagToContent("audio")) == ["samples/1.wav"]
    assert list(events.PluginTagToContent("images")) == ["samples/1.png"]
    (text,) = events.Tensors("samples/1/text_summary")
    assert text.tensor_proto.string_val == [b"    said: *a*\n    # b"]


def records(path):
    """W&B's offline log: a header of 7 bytes, then LevelDB's blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    raw = path.read_bytes()
    offset, payload = 7, b""
    while offset + 7 <= len(raw):
        size, chunk_type = int.from_bytes(raw[offset + 4 : offset + 6], "little"), raw[offset + 6]
        payload, offset = payload + raw[offset + 7 : offset + 7 + size], offset + 7 + size
        offset += -offset % 2**15 if -offset % 2**15 < 7 else 0
        if chunk_type in (1, 4):
            yield Record.FromString(payload)
            payload = b""


@pytest.mark.full
def test_wandb_gets_one_run_and_the_folder_no_key(data, run, illustrated, tmp_path, monkeypatch):
    import wandb

    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    for name, value in {"MODE": "offline", "API_KEY": SECRET, "ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    names = {f"log__wandb_{key}": key for key in ("project", "entity", "group", "name")}
    try:
        assert "without" not in with_lost_steps(data, run, **names)
    finally:
        wandb.teardown()
    logs = sorted((tmp_path / "wandb").glob("offline-run-*/*.wandb"))
    entries = [record for path in logs for record in records(path)]
    runs = [entry.run for entry in entries if entry.HasField("run")]
    (identity,) = {(x.project, x.entity, x.run_group, x.display_name, x.run_id) for x in runs}
    assert len(logs) == 2
    assert all(entry.resume for entry in runs)
    assert identity[:4] == ("project", "entity", "group", "name")
    rows = [
        {item.key or "/".join(item.nested_key): item.value_json for item in entry.history.item}
        for entry in entries
        if entry.HasField("history")
    ]
    curve = {json.loads(row["_step"]): json.loads(row["loss"]) for row in rows}
    assert curve == pytest.approx({line["step"]: line["loss"] for line in metrics(run)})
    assert all(
        media_type in str(rows[-1]) for media_type in ("audio-file", "image-file", "table-file")
    )
    assert not any(SECRET.encode() in content for content in contents(run).values())


@pytest.mark.parametrize("fault", ["missing", "raises", "hangs"])
def test_a_failing_tracker_does_not_stop_training(fault, data, run, monkeypatch):
    released = threading.Event()

    class Faulty:
        def __init__(self, *_):
            self.close = released.set

        def log(self, entry):
            assert fault == "hangs", "out of order"
            released.wait()

    if fault == "missing":
        monkeypatch.setitem(sys.modules, "tensorboard", None)
    else:
        monkeypatch.setattr(trackers, "TensorBoard", Faulty)
    monkeypatch.setattr(trackers, "CLOSING_SECONDS", 0.1 if fault == "hangs" else 30)
    output = toy.train(data, run, log__tensorboard=True)
    released.set()
    why = {"missing": "pip install tensorboard", "raises": "out of order", "hangs": "not finished"}
    assert why[fault] in output
    assert output.count("Going on without TensorBoard") == 1
    assert (run / "model" / "model.safetensors").exists()
