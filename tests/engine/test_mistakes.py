"""Whatever a user gets wrong ends in a TrainloomError, and never in a traceback."""

import contextlib
import json
import math
import random
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import trainloom
from tests import toy
from trainloom import TrainloomError
from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.engine.data.plan import Plan
from trainloom.engine.optim.schedules import lr_factor
from trainloom.engine.report.page import RunReport, render_page
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import open_model
from trainloom.recipes.asr.model import build as build_asr
from trainloom.recipes.bert.model import Bert
from trainloom.recipes.configure import configure
from trainloom.recipes.flow_tts.model import FlowTtsModel
from trainloom.recipes.pi0.model import Pi0
from trainloom.recipes.registry import BUILT_IN
from trainloom.recipes.rwkv_tts.model import Rwkv
from trainloom.recipes.speaker.model import SpeakerModel
from trainloom.recipes.whisper.model import build as build_whisper

NUMBERS = 0, 1, -1, 1e-300, 10**15, 10**30, 1e308, math.nan, math.inf
TEXTS = "", "x", "x" * 300, "a\0", "\ud800", "~nobody-at-all/x", "9" * 400 + "h", "1e30", "a=1e30"
CONTAINERS = [], [1, 10**15], [[1]], ["x"], {1: 2}, {"a": 10**15}, np.zeros(2)
VALUES = (*NUMBERS, *TEXTS, *CONTAINERS, None, True, b"x")
MODELS = {
    "asr": lambda config: build_asr(config, 9, {}),
    "whisper": lambda config: build_whisper(config.model, SimpleNamespace(start=1, end=0)),
    "flow-tts": lambda config: FlowTtsModel(config.model, config.mels, 9, 2),
    "rwkv-tts": lambda config: Rwkv(config.model, max(config.model.text_size, 9), 16),
    "bert": lambda config: Bert(config.model, config.text.size, True),
    "pi0": Pi0,
    "speaker": lambda config: SpeakerModel(config.model, 2),
}


def test_any_value_of_any_setting_gives_a_usable_config_or_an_error(recipe):
    tiny = BUILT_IN[recipe].loaded_presets()["tiny"]
    lengths, rng = np.linspace(1, 9, 20, dtype=np.float32), random.Random(0)
    shared = settings.describe(Config)
    for key in settings.describe(type(tiny)):
        # The shared settings are the same code in every recipe, so each tries a sample.
        for value in rng.sample(VALUES, 3) if key in shared and recipe != "asr" else VALUES:
            try:
                config = settings.override(tiny, {key: value}).completed()
                config.check()
            except TrainloomError:
                continue
            section = key.partition(".")[0]
            # The other recipes take their sizes from a pretrained model.
            sizes_model = recipe in MODELS and section in config.model_sections
            if sizes_model and isinstance(value, int | list):
                with torch.device("meta"):
                    MODELS[recipe](config)
            if section == "batch":
                plan = Plan(lengths, np.zeros(20, np.uint16), config.batch, config.seed)
                assert plan.assign_to_ranks(plan.batch(0), 2)
            if section == "schedule":
                assert 0 <= lr_factor(config, 19) <= 1


def laughs(levels):
    rows = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(levels))
    return "\n".join(["a0: &a0 x", *rows])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: " + "[" * 5000, "f.yaml:1: the nesting is over the limit of 16"),
        ("".join(" " * n + "a:\n" for n in range(900)), "f.yaml:17: the nesting"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "nesting"),
        (laughs(12), "over the limit of 100,000 values"),
        ("optim: &loop {a: *loop}", r"\*loop contains itself"),
        ("[a, b]: 1", "f.yaml:1: a setting's name must be plain text"),
        ("steps:\xa05\nseed: 1", "f.yaml:1: a no-break space"),
        ("1: 2", "There is no setting --1"),
        ("#" * 2**20 + "\n", "over the limit of 1 MiB"),
        ('init: "\\UFFFFFFFF"', "names no character"),
        ('init: "a\\0"', "NUL"),
    ],
    ids=range(11),
)
def test_config_files_past_a_limit_are_refused(tmp_path, content, message):
    (tmp_path / "f.yaml").write_text(content, encoding="utf-8")
    with pytest.raises(TrainloomError, match=message):
        configure("asr", {}, tmp_path / "f.yaml", None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_config_file_reads_as_editors_save_it(tmp_path, encoding):
    text = "log: {every_steps: &often 7}\r\ncheckpoint:\r\n  every_steps: *often\r\ntext.keep: «»"
    (tmp_path / "f.yaml").write_bytes(text.encode(encoding))
    config = configure("asr", {}, tmp_path / "f.yaml", None)
    assert (config.checkpoint.every_steps, config.text.keep) == (7, "«»")


@pytest.mark.parametrize("bad", ["x" * 300, "file/below", "a\0b", "loop/a"], ids=range(4))
def test_unusable_paths_are_explained(cli, trained, corpus, tmp_path, monkeypatch, bad):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    places = {"BAD": bad, "RUN": trained, "DATA": corpus, "WAV": corpus / "0.wav"}
    for line in (
        "train asr DATA --out BAD",
        "train asr BAD --out new",
        "train asr DATA --out new --config BAD",
        "train asr DATA --out new --init BAD",
        "train asr DATA --out new --from BAD",
        "check bert BAD",
        "transcribe BAD WAV",
        "transcribe RUN BAD",
        "transcribe RUN WAV --out BAD",
        "eval RUN BAD",
        "transcribe RUN WAV --decode.lm BAD",
        "segment RUN WAV BAD --out new",
        "lm BAD --out a.arpa",
        "export RUN --format onnx --out BAD",
        "average BAD --out new",
        "report BAD",
        "demo --out BAD",
        "record blocks --out BAD",
        "report RUN --out BAD",
        "lm DATA --out BAD",
    ):
        cli(*(places.get(word, word) for word in line.split()), status=2)
    for call in (
        lambda: trainloom.train("asr", corpus, bad),
        lambda: trainloom.train("asr", bad, "new"),
        lambda: trainloom.load(bad),
        lambda: trainloom.load(trained).transcribe(bad),
        lambda: trainloom.evaluate(trained, bad),
        lambda: trainloom.export(trained, "onnx", bad),
    ):
        with pytest.raises(TrainloomError):
            call()


def test_the_longest_file_name_can_be_written(cli, corpus, tmp_path):
    cli("lm", corpus, "--out", out := tmp_path / ("x" * 250 + ".arpa"))
    assert list(tmp_path.iterdir()) == [out]


def damaged(content):
    """The whole file replaced, and then each of its values."""
    yield from (b"", b"[]", b"[" * 5000, b'{"format": 1}', b'{"format": 1e999}', content[:-9])
    with contextlib.suppress(ValueError):
        record = json.loads(content)
        for key in record if isinstance(record, dict) else ():
            for wrong in (None, "x", [[]]):
                yield json.dumps({**record, key: wrong}).encode()
        for key in ("recipe", "preset", "steps", "model") if "settings" in record else ():
            edited = {**record["settings"], key: [[]]}
            yield json.dumps({**record, "settings": edited}).encode()


@pytest.mark.parametrize(
    "name", ["run.json", "summary.json", "examples.npz", "model/config.json", "model/*t.json"]
)
def test_a_damaged_run_is_explained(trained, tmp_path, name):
    run = Run(shutil.copytree(trained, tmp_path / "run"))
    load, report = lambda: trainloom.load(run.folder), lambda: render_page([RunReport(run)])
    uses = {
        "run.json": [load, report, lambda: configure("asr", {}, None, run)],
        "summary.json": [report],
        "examples.npz": [lambda: run.stored_digests(["training"])],
    }.get(name, [load])
    (path,) = run.folder.glob(name)
    for content in damaged(path.read_bytes()):
        path.write_bytes(content)
        for use in uses:
            with contextlib.suppress(TrainloomError):
                use()


def test_a_damaged_checkpoint_or_a_lost_asset_is_named(data, run):
    toy.train(data, run)
    state = next(run.glob("checkpoints/*/state.json"))
    (run / "assets" / "count.txt").unlink()
    with pytest.raises(TrainloomError, match=r"count\.txt is missing"):
        open_model(state.parent, Reporter()).assets["count.txt"]
    for content in damaged(state.read_bytes()):
        state.write_bytes(content)
        with pytest.raises(TrainloomError, match=r"state\.json"):
            open_model(state.parent, Reporter())


def test_changed_data_of_an_earlier_versions_run_says_so(cli, trained, corpus, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    np.savez(run / "examples.npz", training=[1], validation=[2], sources=[1])
    message = cli("train", "asr", corpus, "--out", run, status=2)[1]
    assert "The data has changed" in message
    assert "earlier version" not in message
    record = json.loads((run / "run.json").read_bytes())
    del record["settings"]["corpus"]["noise_tags"]
    (run / "run.json").write_text(json.dumps(record), encoding="utf-8")
    (run / "config.yaml").unlink()
    assert "earlier version" in cli("train", "asr", corpus, "--out", run, status=2)[1]
