"""A user's recipe can do all that a built-in does."""

import json
import shutil
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
import soundfile
import torch
from openai import OpenAI
from websockets.sync.client import connect

import trainloom
from benchmarks.common import serving
from tests.support import make, pitch, unchanged
from tests.user_recipes import forget_recipes  # noqa: F401
from trainloom import SavedModel, TrainloomError
from trainloom.recipes import registry

SOURCE = Path(__file__).with_name("every_task.py").read_text(encoding="utf-8")
NAMED = "--recipe", "mine.py"


def beep(hertz, seconds=1):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * 16000)) / 16000)


def write_recipe(name, *replacements):
    source = SOURCE
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new)
    make(Path(), {name: source})


@pytest.fixture(autouse=True)
def desk(forget_recipes, tmp_path, monkeypatch):  # noqa: F811
    """A working folder with the recipe as mine.py, and a finished `run` of it."""
    monkeypatch.chdir(make(tmp_path, {"mine.py": SOURCE, "numbers.txt": "1 2 3 4"}))
    soundfile.write("high.wav", beep(900), 16000)
    trainloom.train("mine.py", "numbers.txt", "run", quiet=True)
    registry.USER_RECIPES.clear()


def test_a_transcriber_gets_long_files_word_times_and_subtitles(cli):
    assert "give its path as --recipe" in cli("transcribe", "run", "high.wav", status=2)[1]
    (result,) = json.loads(cli("transcribe", "run", "high.wav", *NAMED, "--json")[0])["transcripts"]
    assert result["words"] == [
        {"word": "high", "start": 0, "end": 0.5, "confidence": None},
        {"word": "note", "start": 0.5, "end": 1, "confidence": None},
    ]
    parts = [part for hertz in (300, 900, 300) for part in (beep(hertz), np.zeros(16000))]
    soundfile.write("long.wav", np.concatenate(parts), 16000)
    assert trainloom.load("run", recipe="mine.py").transcribe("long.wav") == "low high note low"
    subtitles = cli("transcribe", "run", "high.wav", "--timed", "--format=srt", *NAMED)[0]
    assert subtitles == "1\n00:00:00,250 --> 00:00:00,500\nhigh note\n\n"
    make(Path(), {"long.txt": "Low. High note. Low."})
    cli("segment", "run", "long.wav", "long.txt", "--out", "cut", *NAMED)
    assert round(pitch(soundfile.read("cut/clips/00002.wav")[0]), -1) == 900


def test_a_synthesizer_gets_sentences_speakers_and_a_judge(cli):
    cli("speak", "run", "One. Two.", "--speaker", "high", "--out", "a.wav", *NAMED)
    samples, rate = soundfile.read("a.wav")
    assert (len(samples), rate) == (2 * 3200 + 1200, 8000)
    assert trainloom.load("run").transcribe("a.wav") == "high note"
    assert trainloom.load("run").speak("Hi").samples.shape == (1600,)
    assert (
        "Did you mean low?" in cli("speak", "run", "a", "--speaker=lo", "--out=b.wav", status=2)[1]
    )
    assert "Drop --voice" in cli("speak", "run", "a", "--voice=a.wav", "--out=b.wav", status=2)[1]
    assert trainloom.evaluate("run", "numbers.txt", judge="run")["wer"] == 0.5


def test_an_encoder_fills_and_a_policy_rolls_out(cli):
    assert cli("fill", "run", "a [MASK]", "--top", 2, *NAMED)[0] == " 50.0%  0\n 50.0%  1\n"
    assert "has no [MASK]" in cli("fill", "run", "a", status=2)[1]
    assert json.loads(cli("rollout", "run", "--episodes", 1, "--json")[0])["success_rate"] == 0
    assert trainloom.load("run").act({"observation.state": [1, 2]}).tolist() == [[1, 2]] * 2


def test_all_its_tasks_are_served():
    with serving("run", *NAMED, "--timed") as server:
        client = OpenAI(base_url=f"http://{server.address}/v1", api_key="unused")
        speech = client.audio.speech.create(model="run", voice="high", input="Hello").content
        heard = client.audio.transcriptions.create(
            model="whisper-1", file=("a.mp3", speech), response_format="verbose_json"
        )
        assert [(word.word, word.start) for word in heard.words] == [("high note", 0.25)]
        masks = client.post("/fill-mask", body={"input": "[MASK]", "top": 1}, cast_to=object)
        assert masks == {"masks": [[{"token": "0", "probability": 1}]]}
        with connect(f"ws://{server.address}/run", proxy=None) as socket:
            assert msgspec.msgpack.decode(socket.recv()) == {"robot": "blocks"}
            socket.send(msgspec.msgpack.encode({"observation.state": [1, 2, 3]}))
            assert msgspec.msgpack.decode(socket.recv())["actions"][b"shape"] == [2, 3]


def test_it_exports_imports_checks_and_has_a_demo(cli):
    trainloom.train("mine.py", "numbers.txt", "wide", width=9, quiet=True)
    assert trainloom.export("wide", "width", "a.width") == Path("a.width")
    assert trainloom.export("wide", "width", "new/folder/a.width").exists()
    assert trainloom.evaluate("a.width", "numbers.txt", recipe="mine.py")["loss"] == 7.5
    cli("train", "mine.py", "numbers.txt", "--init", "a.width", "--out", "tuned")
    assert SavedModel.open("tuned").settings["width"] == 9
    record = json.loads(cli("check", "mine.py", "numbers.txt", "--model", "a.width", "--json")[0])
    assert record.pop("skipped") == [{"where": "a", "why": "b"}]
    assert record == {"usable": 4, "errors": [{"error": n * n} for n in (1, 2, 3, 4)]}
    cli("demo", "mine.py", "--out", "demo")
    assert Path("demo/run/model").is_dir()


def test_an_installed_recipe_needs_no_flag_and_brings_its_own(cli):
    points = "[trainloom.recipes]\nbeeps = other\n"
    make(Path("other-1.dist-info"), {"METADATA": "Name: other\n", "entry_points.txt": points})
    shutil.copy("mine.py", "other.py")
    sys.path.insert(0, str(Path.cwd()))
    cli("train", "beeps", "numbers.txt", "--out", "installed")
    registry.USER_RECIPES.clear()
    assert ",250 -->" in cli("transcribe", "installed", "high.wav", "--timed", "--format=srt")[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("transcriber=Pitch", "transcriber=Beeper", "subclass of trainloom.Transcriber"),
        ("def recognize", "def recognise", "these methods of Pitch: recognize"),
        ('"transcribe": ["timed"]', '"transcribe": ["timd"]', "the setting timd"),
        ("        return texts", "        return texts[0]", "one result for each clip"),
        ("    transcriber=Pitch,\n", "", "declare the task in the recipe's SPEC"),
    ],
)
def test_a_slip_in_a_task_is_named(old, new, message, cli):
    write_recipe("mine.py", (old, new))
    assert message in cli("transcribe", "run", "high.wav", *NAMED, status=2)[1]


BACKBONE = '{"encoder": body, "head"', '{"backbone": body, "classifier"'
TWINS = [
    ('{"encoder": body,', '{"a": body, "b": __import__("copy").deepcopy(body),'),
    ("model.values()", '(model["a"], model["head"])'),
]
SPEAKER_PROBE = """
class Identity(Identity):
    encoder_module = "voice"

    def build_model(self):
        voice = copy.deepcopy(trainloom.load("source").module.encoder)
        torch.nn.init.zeros_(voice.head.conv1.weight)
        return torch.nn.ModuleDict({"voice": voice, "head": torch.nn.Linear(1, 1)})

    def errors(self, model, batch):
        return model["head"](batch["x"])[:, 0].square()

import copy
"""


def tuned_from_other(*replacements, **settings):
    """The weights of a run of other.py, and of a run of mine.py with its encoder frozen."""
    write_recipe("other.py", *replacements)
    trainloom.train("other.py", "numbers.txt", "source", width=6, seed=1, quiet=True)
    registry.USER_RECIPES.clear()
    trainloom.train("mine.py", "numbers.txt", "tuned", init="source", freeze="encoder", **settings)
    return (SavedModel.open(name).weights() for name in ("source", "tuned"))


def test_init_takes_only_the_encoder_of_another_recipe_and_its_width(capsys):
    source, tuned = tuned_from_other()
    assert unchanged(source, tuned) == {"encoder"}
    assert "Not chosen, so not loaded: head.weight, head.bias" in capsys.readouterr().err


def test_init_finds_the_encoder_under_another_name():
    source, tuned = tuned_from_other(BACKBONE)
    for name in ("0.weight", "2.bias"):
        assert torch.equal(source[f"backbone.{name}"], tuned[f"encoder.{name}"])


def test_init_asks_which_of_two_encoders():
    with pytest.raises(TrainloomError, match="--init-modules encoder=a"):
        tuned_from_other(*TWINS)
    source, tuned = tuned_from_other(*TWINS, init_modules="encoder=b")
    assert torch.equal(source["b.2.weight"], tuned["encoder.2.weight"])
    assert not torch.equal(source["a.2.weight"], tuned["encoder.2.weight"])


def test_init_refuses_an_encoder_that_does_not_fit_whole():
    with pytest.raises(TrainloomError, match=r"No module of source fits encoder: .*0\.weight"):
        tuned_from_other(width=5)
    assert not Path("tuned").exists()


def test_init_takes_the_encoder_of_a_built_in_recipe(voices):
    trainloom.train("speaker", voices, "source", preset="tiny", steps=1, quiet=True)
    write_recipe("other.py", ("SPEC = ", SPEAKER_PROBE + "SPEC = "))
    trainloom.train("other.py", "numbers.txt", "tuned", init="source", freeze="voice", quiet=True)
    source, tuned = (SavedModel.open(name).weights() for name in ("source", "tuned"))
    assert torch.equal(source["encoder.head.conv1.weight"], tuned["voice.head.conv1.weight"])


def test_a_recipe_without_an_encoder_refuses_before_reading_its_data(cli):
    error = cli("train", "asr", "absent", "--out", "asr", "--init", "run", status=2)[1]
    assert "run belongs to the mine.py recipe, not to asr" in error


def test_a_setting_that_a_run_predates_takes_its_legacy_value(cli):
    added = 'model_sections = ("width", "gain")\n    gain: int = trainloom.setting(2, "", legacy=1)'
    write_recipe("mine.py", ('model_sections = ("width",)', added))
    assert trainloom.load("run", recipe="mine.py").recipe.config.gain == 1
    for out, flags, gain in [("run", [], 1), ("fork", ["--from", "run"], 1), ("new", [], 2)]:
        cli("train", "mine.py", "numbers.txt", "--out", out, "--steps", 3 + len(flags), *flags)
        assert SavedModel.open(out).settings["gain"] == gain
