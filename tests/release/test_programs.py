"""Programs that were written against a released version keep working."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import trainloom
from tests.support import make, tones
from tests.user_recipes import forget_recipes  # noqa: F401
from trainloom.cli.parser import parse
from trainloom.robot.simulators.blocks import Blocks

ROWS = [f"{word} number {n}\t{word[0]}" for n in range(30) for word in ("cat", "сова")]


def code_blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text(encoding="utf-8"))


def commands(page):
    lines = "".join(code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines = [line for line in lines if re.match("trainloom (?!.*(RECIPE|--help))", line)]
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.fixture
def desk(checkout, tmp_path, monkeypatch):
    """A working folder with that version's examples, and labelled texts."""
    shutil.copytree(checkout / "examples", tmp_path / "examples")
    table = "\n".join(["text\tlabel", *ROWS])
    monkeypatch.chdir(make(tmp_path, dict.fromkeys(("train.tsv", "test.tsv", "tiny.tsv"), table)))
    return tmp_path


def test_every_command_of_its_docs_parses(checkout, desk):
    every = [words for page in (checkout / "docs").glob("*.md") for words in commands(page)]
    assert len(list(map(parse, every))) > 30


def test_every_flag_and_preset_of_its_reference_exists(checkout, desk, capsys):
    page = (checkout / "docs" / "settings.md").read_text(encoding="utf-8")
    _, shared, *sections = page.split("\n## ")
    for section in sections:
        with pytest.raises(SystemExit):
            parse(["train", section.split()[0], "--help-all"])
        words = set(re.findall(r"[\w.-]*\w", re.sub(r"-\n\s*", "-", capsys.readouterr().out)))
        flags = re.findall(r"(?m)^\| `(--\S+)`", shared + section)
        presets = re.findall(r"`(\S+)`", re.search(r"Presets: (.*?)\. ", section)[1])
        assert len(flags) > 50
        assert {*flags, *presets} <= words


def test_its_example_recipe_trains_scores_loads_and_averages(checkout, desk, cli):
    train, score = commands(checkout / "docs" / "python.md")
    cli(*train, "--steps", 30, "--checkpoint.every-steps", 10)
    assert json.loads(cli(*score, "--json")[0])["accuracy"] == 1
    cli("average", "runs/topics", "--out", "mean", "--recipe", "examples/topics.py")
    model = trainloom.load("mean", recipe="examples/topics.py")
    assert model.module.weight.shape == (model.recipe.config.buckets, 2)


def test_a_recipe_file_exports_its_formats_and_plots(desk, cli):
    extra = """
class Plotting(Topics):
    def plot(self, records, split):
        return {"count.txt": str(len(records)).encode()}

def export(recipe, model, path):
    path.write_bytes(recipe.assets["labels.json"])
    return path

RECIPE, FORMATS = Plotting, {"labels": export}
"""
    source = Path("examples/topics.py").read_text(encoding="utf-8")
    make(desk, {"mine.py": source + extra})
    trainloom.train("mine.py", "train.tsv", "run", steps=2, valid="test.tsv", quiet=True)
    assert next(Path("run").rglob("count.txt")).read_bytes() == b"60"
    cli("export", "run", "--recipe", "mine.py", "--format", "labels", "--out", "labels.json")
    assert json.loads(Path("labels.json").read_bytes()) == ["c", "с"]


@pytest.mark.full
def test_its_conformance_test_passes(checkout, desk):
    test = code_blocks(checkout / "docs" / "python.md", "python")[1]
    make(desk, {"examples/test_topics.py": test})
    subprocess.run([sys.executable, "-m", "pytest", "-q", "examples/test_topics.py"], check=True)


def test_its_first_python_example_runs(checkout, desk, corpus, capsys):
    shutil.copytree(corpus, "my-corpus")
    soundfile.write("interview.mp3", tones("ab c"), 16000)
    code = code_blocks(checkout / "docs" / "python.md", "python")[0]
    exec(code.replace('budget="10m"', 'preset="tiny", steps=2'), {})
    printed = capsys.readouterr().out
    assert printed == trainloom.load("runs/mine").transcribe("interview.mp3") + "\n"


@pytest.mark.full
def test_every_call_of_a_model_works_on_its_stored_models(stored, tmp_path):
    def load(recipe, **settings):
        return trainloom.load(stored / "models" / recipe, hardware={"device": "cpu"}, **settings)

    recording = min((stored / "data" / "speech").rglob("*.wav"))
    text = "".join(load("flow-tts").recipe.alphabet.symbols[2:5])
    words = make(tmp_path, {"words.txt": text}) / "words.txt"
    assert load("asr", decode={"lm": words}).transcribe(recording) is not None
    for recipe in ("flow-tts", "rwkv-tts"):
        speech = load(recipe).speak(text, speaker=None, voice=None, voice_text=None, seed=0)
        assert (speech.samples.dtype, speech.samples.ndim, speech.rate > 0) == (np.float32, 1, True)
    (guesses,) = load("bert").fill("a [MASK]", top=3)
    assert [set(guess) for guess in guesses] == [{"token", "probability"}] * 3
    policy = load("pi0")
    observation = {
        "observation.images.main": np.zeros((64, 64, 3), np.uint8),
        "observation.state": np.zeros(len(Blocks.state_names)),
        "prompt": "wave",
    }
    for robot in (None, "blocks"):
        assert policy.act(observation, robot=robot).shape[1] == len(Blocks.action_names)
